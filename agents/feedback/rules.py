"""Threshold rules that decide, without a model, when a hint is due and with what evidence."""

from collections.abc import Iterator
from typing import NamedTuple, get_args

from surtitle.agents.feedback.speech_metrics import SpeechMetrics
from surtitle.agents.feedback.turn_taking import TurnTracker
from surtitle.schemas.coaching import HintKind, Severity
from surtitle.schemas.topics import MINUTE_MS

type Evidence = dict[str, float | str]


class Finding(NamedTuple):
    """A rule that fired."""

    hint_type: HintKind
    cause: str
    """A table name in messages.toml."""
    severity: Severity
    evidence: Evidence
    """The values for the cause's message template."""

    @property
    def severity_rank(self) -> int:
        """The severity as an ordinal, which is higher for a more severe finding."""
        return get_args(Severity).index(self.severity)


class SeverityThresholds(NamedTuple):
    """The values from which a finding is a warning or critical."""

    warning: float
    critical: float

    def get_severity(self, value: float) -> Severity:
        """Return the severity of a finding with `value`."""
        if value >= self.critical:
            return "critical"
        if value >= self.warning:
            return "warning"
        return "info"


# The talk time that the speech rules need. The filler rule needs less.
MIN_TALK_S = 20
MIN_FILLER_TALK_S = 8

MIN_FILLER_COUNT = 4
MIN_FILLERS_PER_MINUTE = 8
FILLERS_PER_MINUTE_THRESHOLDS = SeverityThresholds(warning=12, critical=24)
MAX_QUOTED_FILLER_LENGTH = 20

# The relative deviation of the pace from the baseline.
PACE_DEVIATION_THRESHOLDS = SeverityThresholds(warning=0.35, critical=0.6)

# The number of repeats and repairs: `SpeechMetrics.n_stumbles`.
MIN_STUMBLE_COUNT = 5
STUMBLE_COUNT_THRESHOLDS = SeverityThresholds(warning=8, critical=14)
MIN_CLEAR_CONFIDENCE = 0.55
MIN_PITCH_RANGE_SEMITONES = 3.0

SINGLE_SPEAKER_MEETING_KINDS = ("presentation", "lecture", "webinar")
MONOLOGUE_LIMIT_MS = 120_000
SINGLE_SPEAKER_MONOLOGUE_LIMIT_MS = 480_000
# The ratio of a monologue's length to its limit.
MONOLOGUE_RATIO_THRESHOLDS = SeverityThresholds(warning=2, critical=4)

# The meeting's talk time and speaker count that the talk share rule needs.
MIN_MEETING_TALK_MS = 300_000
MIN_MEETING_SPEAKER_COUNT = 3
MIN_DOMINANT_SHARE = 0.7
TALK_SHARE_THRESHOLDS = SeverityThresholds(warning=0.8, critical=0.95)

INTERRUPTION_WINDOW_MS = 300_000
MIN_INTERRUPTION_COUNT = 3
INTERRUPTION_COUNT_THRESHOLDS = SeverityThresholds(warning=5, critical=9)


def evaluate_speech_rules(metrics: SpeechMetrics) -> Iterator[Finding]:
    """Yield the findings about how one speaker is speaking."""
    yield from _evaluate_fillers(metrics)
    if round(metrics.talk_s) < MIN_TALK_S:
        return
    yield from _evaluate_pace(metrics)
    yield from _evaluate_clarity(metrics)
    yield from _evaluate_pitch_range(metrics)


def evaluate_turn_rules(
    turns: TurnTracker, speaker_id: str, meeting_kind: str, now_ms: int
) -> Iterator[Finding]:
    """Yield the findings about how one speaker takes turns with the others."""
    if meeting_kind.lower() in SINGLE_SPEAKER_MEETING_KINDS:
        yield from _evaluate_monologue(turns, speaker_id, SINGLE_SPEAKER_MONOLOGUE_LIMIT_MS)
    else:
        if turns.speaker_count > 1:
            yield from _evaluate_monologue(turns, speaker_id, MONOLOGUE_LIMIT_MS)
        yield from _evaluate_talk_share(turns, speaker_id)
    yield from _evaluate_interruptions(turns, speaker_id, now_ms)


def _evaluate_fillers(metrics: SpeechMetrics) -> Iterator[Finding]:
    talk_s = round(metrics.talk_s)
    if talk_s < MIN_FILLER_TALK_S or metrics.n_fillers < MIN_FILLER_COUNT:
        return
    fillers_per_minute = metrics.n_fillers * 60 / metrics.talk_s
    if fillers_per_minute < MIN_FILLERS_PER_MINUTE:
        return
    assert metrics.commonest_filler is not None
    evidence: Evidence = {
        "fillers": metrics.n_fillers,
        "seconds": talk_s,
        "commonest": metrics.commonest_filler[:MAX_QUOTED_FILLER_LENGTH],
    }
    severity = FILLERS_PER_MINUTE_THRESHOLDS.get_severity(fillers_per_minute)
    yield Finding("filler", "fillers", severity, evidence)


def _evaluate_pace(metrics: SpeechMetrics) -> Iterator[Finding]:
    evidence: Evidence = {"pace": metrics.pace, "usual": metrics.baseline, "unit": metrics.unit}
    match metrics.rhythm:
        case "uneven":
            evidence["percent"] = round(100 * metrics.variation)
            yield Finding("pace", "uneven", "info", evidence)
        case "fast" | "slow":
            deviation = abs(metrics.pace / metrics.baseline - 1)
            severity = PACE_DEVIATION_THRESHOLDS.get_severity(deviation)
            yield Finding("pace", metrics.rhythm, severity, evidence)


def _evaluate_clarity(metrics: SpeechMetrics) -> Iterator[Finding]:
    talk_s = round(metrics.talk_s)
    if metrics.n_stumbles >= MIN_STUMBLE_COUNT:
        severity = STUMBLE_COUNT_THRESHOLDS.get_severity(metrics.n_stumbles)
        evidence: Evidence = {"stumbles": metrics.n_stumbles, "seconds": talk_s}
        yield Finding("clarity", "stumbles", severity, evidence)
    # Only aligned word times show pauses, and only aligned utterances have prosody.
    is_aligned = metrics.pitch_range is not None
    if is_aligned and metrics.n_pauses == 0:
        yield Finding("clarity", "breathless", "info", {"seconds": talk_s})
    if metrics.confidence < MIN_CLEAR_CONFIDENCE:
        confidence_percent = round(100 * metrics.confidence)
        yield Finding("clarity", "unclear", "warning", {"percent": confidence_percent})


def _evaluate_pitch_range(metrics: SpeechMetrics) -> Iterator[Finding]:
    if metrics.pitch_range is not None and metrics.pitch_range < MIN_PITCH_RANGE_SEMITONES:
        yield Finding("engagement", "flat", "info", {"semitones": metrics.pitch_range})


def _evaluate_monologue(turns: TurnTracker, speaker_id: str, limit_ms: int) -> Iterator[Finding]:
    monologue_ms = turns.get_monologue_ms(speaker_id)
    if monologue_ms >= limit_ms:
        severity = MONOLOGUE_RATIO_THRESHOLDS.get_severity(monologue_ms / limit_ms)
        yield Finding("structure", "monologue", severity, {"minutes": monologue_ms // MINUTE_MS})


def _evaluate_talk_share(turns: TurnTracker, speaker_id: str) -> Iterator[Finding]:
    if turns.total_talk_ms < MIN_MEETING_TALK_MS or turns.speaker_count < MIN_MEETING_SPEAKER_COUNT:
        return
    share = turns.get_talk_share(speaker_id)
    if share >= MIN_DOMINANT_SHARE:
        severity = TALK_SHARE_THRESHOLDS.get_severity(share)
        yield Finding("engagement", "share", severity, {"percent": round(100 * share)})


def _evaluate_interruptions(turns: TurnTracker, speaker_id: str, now_ms: int) -> Iterator[Finding]:
    times_ms = turns.get_interruption_times_ms(speaker_id)
    recent_count = sum(1 for time_ms in times_ms if now_ms - time_ms < INTERRUPTION_WINDOW_MS)
    if recent_count >= MIN_INTERRUPTION_COUNT:
        severity = INTERRUPTION_COUNT_THRESHOLDS.get_severity(recent_count)
        evidence: Evidence = {"times": recent_count, "minutes": INTERRUPTION_WINDOW_MS // MINUTE_MS}
        yield Finding("engagement", "interruptions", severity, evidence)
