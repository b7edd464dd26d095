"""A speaker's report on a meeting or a recording, from the same metrics and rules as the hints."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter

from msgspec import Struct

from surtitle.agents.feedback.hint_text import HintContext, render_template
from surtitle.agents.feedback.rules import Finding, evaluate_speech_rules, evaluate_turn_rules
from surtitle.agents.feedback.speech_metrics import (
    PAUSE_BINS_MS,
    Disfluency,
    PaceUnit,
    SpeechMetrics,
    SpeechWindow,
    collect_disfluencies,
    compute_pace,
    estimate_baseline_wpm,
)
from surtitle.agents.feedback.templates import get_template_language
from surtitle.agents.feedback.tips import TipLibrary
from surtitle.agents.feedback.turn_taking import TurnTracker, get_speaker_id
from surtitle.schemas.coaching import Advice, AnnotatedUtterance, MeetingSpeechStats, Profile
from surtitle.schemas.topics import MINUTE_MS

# A pace that is measured over less talk time is too noisy to report.
MIN_PACE_TALK_MS = 5000
TALK_SHARE_DECIMALS = 2
FILLER_RATE_DECIMALS = 1


class MeetingProgress(Struct):
    """A speaker's pace and filler rate in one meeting of their history."""

    meeting: str
    start_ms: int
    pace: int
    fillers_a_minute: float


class SpeakerReport(Struct):
    """A report on one speaker. The field names are those of the API's and the CLI's JSON."""

    speaker: str | None
    language: str
    start_ms: int
    """The start of the first utterance by any speaker."""
    overall: SpeechMetrics
    share: float
    """The speaker's fraction of the total talk time."""
    longest_monologue_s: int
    n_interruptions: int
    pace: list[tuple[int, int]]
    """Pairs of a timestamp and the pace in the window that ends there."""
    pauses: list[tuple[int, int]]
    """Pairs of a histogram bin's lower bound in milliseconds and its pause count."""
    fillers: list[Disfluency]
    advice: list[Advice]
    progress: list[MeetingProgress]


class _SpeakerAnalysis:
    """Replays a meeting's utterances, and accumulates the statistics of one speaker."""

    def __init__(self, speaker_id: str, meeting_kind: str, baseline_wpm: float) -> None:
        self._speaker_id = speaker_id
        self._meeting_kind = meeting_kind
        self._baseline_wpm = baseline_wpm
        self._sliding_window = SpeechWindow()
        self.all_speech = SpeechWindow(math.inf)
        self.turns = TurnTracker()
        self.pace_series: list[tuple[int, int]] = []
        self.longest_monologue_ms = 0
        # For each hint type, the latest finding with the highest severity.
        self.worst_findings: dict[str, Finding] = {}

    def add_utterance(self, utterance: AnnotatedUtterance) -> None:
        """Process the next utterance of any speaker, in the order spoken."""
        self.turns.add_utterance(utterance)
        if not _is_coached_speech(utterance, self._speaker_id):
            return
        window = self._sliding_window
        window.add_utterance(utterance)
        self.all_speech.add_utterance(utterance)
        metrics = window.compute_metrics(self._baseline_wpm)
        monologue_ms = self.turns.get_monologue_ms(self._speaker_id)
        self.longest_monologue_ms = max(self.longest_monologue_ms, monologue_ms)
        if window.talk_ms >= MIN_PACE_TALK_MS:
            self.pace_series.append((window.end_ms, metrics.pace))
        self._record_findings(evaluate_speech_rules(metrics))
        self._record_findings(
            evaluate_turn_rules(self.turns, self._speaker_id, self._meeting_kind, window.end_ms)
        )

    def _record_findings(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            worst_finding = self.worst_findings.get(finding.hint_type)
            if worst_finding is None or finding.severity_rank >= worst_finding.severity_rank:
                self.worst_findings[finding.hint_type] = finding


def build_report(
    utterances: Sequence[AnnotatedUtterance],
    speaker_id: str,
    profile: Profile | None,
    meeting_kind: str,
    tip_library: TipLibrary,
) -> SpeakerReport | None:
    """Return the report on `speaker_id`, or None if they have no coached speech.

    `utterances` are those of all speakers, and may contain duplicates.
    """
    unique_utterances = _deduplicate_utterances(utterances)
    speaker_utterances = [
        utterance for utterance in unique_utterances if _is_coached_speech(utterance, speaker_id)
    ]
    if not speaker_utterances:
        return None

    meeting = speaker_utterances[0].meeting
    language = _get_dominant_language(speaker_utterances)
    all_history = profile.tallies if profile else []
    history = [stats for stats in all_history if stats.language == language]
    other_meeting_stats = [stats for stats in history if stats.meeting != meeting]
    baseline_wpm = estimate_baseline_wpm(other_meeting_stats)

    analysis = _SpeakerAnalysis(speaker_id, meeting_kind, baseline_wpm)
    ordered_utterances = sorted(unique_utterances, key=attrgetter("utterance"))
    for utterance in ordered_utterances:
        analysis.add_utterance(utterance)

    overall_metrics = analysis.all_speech.compute_metrics(baseline_wpm)
    pause_histogram = analysis.all_speech.compute_pause_histogram()
    return SpeakerReport(
        speaker=speaker_utterances[-1].speaker,
        language=language,
        start_ms=ordered_utterances[0].utterance,
        overall=overall_metrics,
        share=round(analysis.turns.get_talk_share(speaker_id), TALK_SHARE_DECIMALS),
        longest_monologue_s=round(analysis.longest_monologue_ms / 1000),
        n_interruptions=len(analysis.turns.get_interruption_times_ms(speaker_id)),
        pace=analysis.pace_series,
        pauses=[(bin_ms, pause_histogram[bin_ms]) for bin_ms in PAUSE_BINS_MS],
        fillers=collect_disfluencies(analysis.all_speech.samples),
        advice=_render_advice(analysis.worst_findings.values(), language, tip_library),
        progress=_summarize_history(history, overall_metrics.unit),
    )


def _deduplicate_utterances(utterances: Iterable[AnnotatedUtterance]) -> list[AnnotatedUtterance]:
    """Return the last copy of each utterance that has words."""
    unique_utterances = {}
    for utterance in utterances:
        if utterance.words:
            key = (utterance.utterance, utterance.track, utterance.words[0].text)
            unique_utterances[key] = utterance
    return list(unique_utterances.values())


def _is_coached_speech(utterance: AnnotatedUtterance, speaker_id: str) -> bool:
    """Return whether `utterance` is the speaker's and the filler classifier has labelled it."""
    return get_speaker_id(utterance) == speaker_id and bool(utterance.model)


def _get_dominant_language(utterances: Iterable[AnnotatedUtterance]) -> str:
    word_counts = Counter[str]()
    for utterance in utterances:
        word_counts[utterance.language] += len(utterance.words)
    return max(word_counts, key=word_counts.__getitem__)


def _render_advice(
    findings: Iterable[Finding], language: str, tip_library: TipLibrary
) -> list[Advice]:
    """Return the advice for `findings`, the most severe first."""
    advice = []
    for finding in sorted(findings, key=attrgetter("severity_rank"), reverse=True):
        tips = tip_library.find_best_tips(finding.cause, get_template_language(language), query="")
        advice.append(render_template(HintContext(finding, language, tips, metadata={})))
    return advice


def _summarize_history(
    history: Iterable[MeetingSpeechStats], unit: PaceUnit
) -> list[MeetingProgress]:
    """Return the progress for each meeting with at least `MIN_PACE_TALK_MS` of talk time."""
    progress_entries: list[MeetingProgress] = []
    for stats in history:
        if stats.talk_ms < MIN_PACE_TALK_MS:
            continue
        fillers_per_minute = stats.n_fillers * MINUTE_MS / stats.talk_ms
        progress = MeetingProgress(
            meeting=stats.meeting,
            start_ms=stats.start_ms,
            pace=compute_pace(stats.n_words, stats.talk_ms, unit),
            fillers_a_minute=round(fillers_per_minute, FILLER_RATE_DECIMALS),
        )
        progress_entries.append(progress)
    return progress_entries
