"""The state that one pass of Whisper over a growing audio window keeps for the next pass."""

import math
from dataclasses import dataclass, field

from surtitle.models.recognition.contextual_biasing import MarginCache
from surtitle.models.runtime.base import KVCacheState


@dataclass
class WindowCache:
    """Whisper's positions are absolute, so this state is valid for one `window_start_ms` only."""

    window_start_ms: int = 0
    kv_cache: KVCacheState = field(default_factory=KVCacheState)
    peak_log_power: float = -math.inf
    encoded_frame_count: int = 0
    """The number of audio frames in the previous pass."""
    term_margins: MarginCache = field(default_factory=dict)
    homophone_margins: MarginCache = field(default_factory=dict)
