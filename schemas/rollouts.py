"""Events of champion/challenger rollouts of fine-tuned models."""

import zlib
from typing import Literal, override

from msgspec import Struct

from surtitle.schemas.events import Count, Event, Millis, Name, TrackEvent
from surtitle.schemas.tenants import DEFAULT_TENANT

FILLERS_TASK = "fillers"


class ModelVersion(Struct, frozen=True):
    """A fine-tuned model in the registry."""

    name: str
    """The registered model and its version number, such as `default.en-de/3`. Updates report it."""
    uri: str
    hashes: tuple[tuple[str, str], ...]
    """The name and SHA-256 digest of each file."""
    tokenizer: str
    """A digest of the model's tokenization of a reference text, computed at training time."""


class Rollout(Event, frozen=True, kw_only=True, tag="rollout"):
    """The model that serves a tenant's task, and the model that is being evaluated against it."""

    tenant: Name = DEFAULT_TENANT
    task: Name
    """A language pair such as `en>de`, or `fillers`."""
    champion: ModelVersion | None = None
    """Null for the base model."""
    earlier: list[ModelVersion] = []
    """The previous champions, oldest first."""
    challenger: ModelVersion | None = None
    phase: Literal["waiting", "shadow", "canary"] = "shadow"
    """The challenger's phase. `waiting` means that it requires approval."""
    canary_percent: Count = 5
    since_ms: Millis = 0
    watched: bool = False
    """Whether the champion is new, and is rolled back if it regresses from its predecessor."""

    @property
    @override
    def key(self) -> str:
        return f"{self.tenant}/{self.task}"

    @property
    def shadow_version(self) -> ModelVersion | None:
        """The challenger, if it is in the shadow phase."""
        return self.challenger if self.phase == "shadow" else None

    def get_serving_versions(self, meeting: str) -> list[ModelVersion]:
        """Return the version that serves `meeting`, followed by fallbacks for while it loads."""
        versions = []
        if self.challenger and self._is_canary_meeting(self.challenger, meeting):
            versions.append(self.challenger)
        if self.champion:
            versions.append(self.champion)
        if self.earlier:
            versions.append(self.earlier[-1])
        return versions

    def _is_canary_meeting(self, challenger: ModelVersion, meeting: str) -> bool:
        """Assign `canary_percent` of meetings to `challenger`, identically on every worker."""
        if self.phase != "canary":
            return False
        assignment_key = f"{challenger.name}/{meeting}".encode()
        percent_bucket = zlib.crc32(assignment_key) % 100
        return percent_bucket < self.canary_percent


class ShadowTrial(TrackEvent, frozen=True, kw_only=True, tag="trial"):
    """A challenger's shadow run on one utterance, compared with the model that served it."""

    utterance: Millis
    model: str
    failed: bool
    took_ms: float
    served_took_ms: float
