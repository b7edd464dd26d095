"""Prometheus metrics. No label value comes from a meeting."""

from dataclasses import dataclass

from prometheus_client import Counter, Gauge, Histogram

LATENCY_BUCKETS_S = (0.005, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 30)
REAL_TIME_FACTOR_DECAY = 0.99

FIRST_WORD_SECONDS = Histogram(
    "surtitle_first_word_seconds",
    "Latency from a speech onset reaching the ASR stage to its first word being sent",
    buckets=LATENCY_BUCKETS_S,
)
STAGE_DELAY_SECONDS = Histogram(
    "surtitle_stage_delay_seconds",
    "Latency from an input reaching a stage to the output that covers it",
    ["stage"],
    buckets=LATENCY_BUCKETS_S,
)
CAPTION_AGE_SECONDS = Histogram(
    "surtitle_caption_age_seconds",
    "Latency from audio capture to the subtitle that covers it being sent",
    buckets=LATENCY_BUCKETS_S,
)
LINES = Counter("surtitle_lines", "Final lines, in any language")
CORRECTIONS = Counter("surtitle_corrections", "Lines that users corrected")
LAG_MESSAGES = Gauge("surtitle_lag_messages", "Records not yet read", ["stage"])
LAG_SECONDS = Gauge("surtitle_lag_seconds", "How far a stage is behind its input", ["stage"])
LOAD_LEVEL = Gauge("surtitle_load_level", "The current load level, 0 to 4", ["stage"])
DRAFT_TOKENS = Counter("surtitle_draft_tokens", "Speculative decoding draft tokens", ["stage"])
DRAFT_TOKENS_ACCEPTED = Counter(
    "surtitle_draft_tokens_accepted", "Draft tokens that passed verification", ["stage"]
)
INFERENCE_SECONDS = Counter("surtitle_inference_seconds", "Time spent in inference", ["stage"])
SPEECH_SECONDS = Counter("surtitle_speech_seconds", "Duration of transcribed speech")
REAL_TIME_FACTOR = Gauge("surtitle_real_time_factor", "Recent ASR time per second of speech")
SPEAKERS = Gauge("surtitle_speakers", "Tracks with recent speech")
REFUSED_TRACKS = Counter("surtitle_refused", "Tracks that admission control refused", ["stage"])
DEAD_LETTERS = Counter("surtitle_dead_letters", "Records that could not be processed", ["stage"])
MODEL_ERRORS = Counter("surtitle_model_errors", "Inference calls that failed", ["stage"])
STAGE_ERRORS = Counter(
    "surtitle_stage_errors",
    "Internal errors while a stage ran or was restored",
    ["stage"],
)
GPU_MEMORY_RATIO = Gauge("surtitle_gpu_memory_ratio", "The fraction of GPU memory in use")
UNKNOWN_PACKETS = Counter("surtitle_unknown_packets", "RTP packets with an unregistered SSRC")
HINTS = Counter(
    "surtitle_hints", "Hints by the source of their text: own, model or fallback", ["wording"]
)
STORE_ERRORS = Counter("surtitle_store_errors", "Batches that could not be written to the store")
ROLLBACKS = Counter("surtitle_rollbacks", "Model versions that were rolled back automatically")
VIEWERS = Gauge("surtitle_viewers", "Open subtitle WebSockets")

_STAGE_COUNTERS = (INFERENCE_SECONDS, REFUSED_TRACKS, DEAD_LETTERS, MODEL_ERRORS, STAGE_ERRORS)


@dataclass
class _DecayedTotals:
    """Exponentially decayed sums, whose ratio is the recent real-time factor."""

    inference_ms: float = 0.0
    speech_ms: float = 0.0


_totals = _DecayedTotals()


def initialize_stage_series(stage_name: str) -> None:
    """Export the stage's series at zero. Prometheus sees no increase in a series' first sample."""
    STAGE_DELAY_SECONDS.labels(stage_name)
    for counter in _STAGE_COUNTERS:
        counter.labels(stage_name)


def record_speech(speech_ms: float, inference_ms: float) -> None:
    """Record that `speech_ms` of speech was transcribed in `inference_ms`."""
    SPEECH_SECONDS.inc(speech_ms / 1000)
    _totals.inference_ms = _totals.inference_ms * REAL_TIME_FACTOR_DECAY + inference_ms
    _totals.speech_ms = _totals.speech_ms * REAL_TIME_FACTOR_DECAY + speech_ms
    REAL_TIME_FACTOR.set(_totals.inference_ms / max(_totals.speech_ms, 1))
