"""The feedback stage: tracks each speaker's metrics, and emits rate-limited private hints."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import NamedTuple, override

from msgspec.structs import replace

from surtitle.agents.feedback.hint_text import (
    TEMPLATE_MODEL_NAME,
    HintContext,
    render_template,
    rewrite_with_llm,
)
from surtitle.agents.feedback.profiles import ProfileBuffer
from surtitle.agents.feedback.rules import Finding, evaluate_speech_rules, evaluate_turn_rules
from surtitle.agents.feedback.speech_metrics import (
    SpeechWindow,
    WordSample,
    collect_disfluencies,
    estimate_baseline_wpm,
)
from surtitle.agents.feedback.templates import get_template_language
from surtitle.agents.feedback.tips import TipLibrary
from surtitle.agents.feedback.turn_taking import TurnTracker
from surtitle.models.llm.base import ChatModel
from surtitle.schemas.coaching import Advice, AnnotatedUtterance, Hint, MeetingSpeechStats, Profile
from surtitle.schemas.events import Erasure, Event
from surtitle.schemas.transcript import text_of
from surtitle.streams import metrics
from surtitle.streams.stage import Job, RecordHandle, Stage
from surtitle.streams.views.erasures import ErasureIndex
from surtitle.streams.views.people import PeopleView
from surtitle.streams.views.settings import SettingsView
from surtitle.streams.work_queue import WorkQueue

# The minimum time between a speaker's hints of the same type, and of any type.
SAME_TYPE_COOLDOWN_MS = 180_000
ANY_TYPE_COOLDOWN_MS = 20_000
# Older speech, such as the backlog after an outage, is counted but triggers no hint.
MAX_SPEECH_AGE_MS = 120_000
PROFILE_SAVE_INTERVAL_MS = 10_000
MEETING_IDLE_TIMEOUT_MS = 1_800_000
DEDUPLICATION_WINDOW_SIZE = 64
MAX_RECENT_TIPS = 20
# The meeting kind and the speaker's role are repeated this often in the tip query.
TIP_QUERY_SETTINGS_WEIGHT = 2
MAX_PROMPT_AGENDA_ITEMS = 10


@dataclass
class _SpeakerState:
    """One speaker's sliding window, statistics and hint cooldowns in one meeting."""

    window: SpeechWindow = field(default_factory=SpeechWindow)
    stats: MeetingSpeechStats | None = None
    last_hint_ms_by_type: dict[str, int] = field(default_factory=dict)
    recent_tips: deque[str] = field(default_factory=lambda: deque(maxlen=MAX_RECENT_TIPS))

    def select_finding(self, findings: Iterable[Finding], now_ms: int) -> Finding | None:
        """Return the most severe of `findings` that no cooldown suppresses."""
        last_hint_ms = max(self.last_hint_ms_by_type.values(), default=0)
        if now_ms - last_hint_ms < ANY_TYPE_COOLDOWN_MS:
            return None
        eligible_findings = [
            finding
            for finding in findings
            if now_ms - self.last_hint_ms_by_type.get(finding.hint_type, 0) >= SAME_TYPE_COOLDOWN_MS
        ]
        return max(eligible_findings, key=attrgetter("severity_rank"), default=None)


class _UtteranceId(NamedTuple):
    """Identifies an utterance within its meeting."""

    track: str
    start_ms: int


@dataclass
class _MeetingState:
    """One meeting's turn-taking statistics, speakers and deduplication window."""

    turns: TurnTracker = field(default_factory=TurnTracker)
    speakers: dict[str, _SpeakerState] = field(default_factory=dict)
    profiled_people: set[str] = field(default_factory=set)
    """The speakers who have a profile."""
    recent_utterance_ids: deque[_UtteranceId] = field(
        default_factory=lambda: deque(maxlen=DEDUPLICATION_WINDOW_SIZE)
    )
    last_active_ms: int = 0

    def get_or_add_speaker(self, owner: str) -> _SpeakerState:
        return self.speakers.setdefault(owner, _SpeakerState())


class _PendingRewrite(NamedTuple):
    """A hint that waits for the chat model. `template_hint` is the fallback if the model fails."""

    chat_model: ChatModel
    template_hint: Hint
    context: HintContext
    handle: RecordHandle


class FeedbackStage(Stage):
    """Consumes annotated utterances, and produces hints and profiles."""

    def __init__(
        self,
        get_tip_library: Callable[[str], TipLibrary],
        chat_model: ChatModel | None,
        *,
        settings: SettingsView,
        people: PeopleView,
        profiles: Mapping[str, Profile],
        erasures: ErasureIndex,
    ) -> None:
        """`get_tip_library` takes a tenant. Without a `chat_model`, hints use the templates."""
        self._get_tip_library = get_tip_library
        self._chat_model = chat_model
        self._settings = settings
        self._people = people
        self._profiles = ProfileBuffer(profiles, erasures)
        # Ordered from the least to the most recently active.
        self._meetings: OrderedDict[str, _MeetingState] = OrderedDict()
        self._rewrite_queue = WorkQueue[_PendingRewrite]()
        self._last_save_ms = 0

    @override
    def restore(self, event: Event) -> None:
        if isinstance(event, Hint):
            meeting = self._mark_meeting_active(event.meeting_key, event.at_ms)
            speaker = meeting.get_or_add_speaker(event.person)
            speaker.last_hint_ms_by_type[event.advice.type] = event.at_ms

    @override
    def receive(self, event: Event, handle: RecordHandle, now_ms: int) -> Sequence[Event]:
        if isinstance(event, Erasure):
            return self._apply_erasure(event)
        assert isinstance(event, AnnotatedUtterance)
        return self._process_utterance(event, handle, now_ms)

    @override
    def get_deadline_ms(self, now_ms: int) -> int | None:
        return self._rewrite_queue.get_deadline_ms()

    @override
    def start_job(self, now_ms: int) -> Job[Advice]:
        rewrite = self._rewrite_queue.pop().item
        return Job(
            execute=partial(rewrite_with_llm, rewrite.chat_model, rewrite.context),
            on_complete=partial(_complete_rewrite, rewrite),
            is_io_bound=True,
        )

    @override
    def tick(self, now_ms: int) -> Sequence[Event]:
        if now_ms - self._last_save_ms < PROFILE_SAVE_INTERVAL_MS:
            return ()
        self._evict_idle_meetings(now_ms)
        return self.drain(now_ms)

    @override
    def drain(self, now_ms: int) -> Sequence[Event]:
        self._last_save_ms = now_ms
        return self._profiles.flush_profiles()

    def _mark_meeting_active(self, meeting_key: str, active_at_ms: int) -> _MeetingState:
        """Return the meeting's state, which is created if necessary."""
        if meeting_key not in self._meetings:
            self._meetings[meeting_key] = _MeetingState()
        self._meetings.move_to_end(meeting_key)
        meeting = self._meetings[meeting_key]
        meeting.last_active_ms = active_at_ms
        return meeting

    def _evict_idle_meetings(self, now_ms: int) -> None:
        while self._meetings:
            oldest_meeting = next(iter(self._meetings.values()))
            if now_ms - oldest_meeting.last_active_ms <= MEETING_IDLE_TIMEOUT_MS:
                return
            self._meetings.popitem(last=False)

    def _apply_erasure(self, erasure: Erasure) -> list[Profile]:
        """Drop the erased state, and republish the affected profiles.

        The erase command rewrites profiles too, but misses one that is saved while it runs.
        """
        tenant = erasure.tenant
        if erasure.person:
            if erasure.meeting_key in self._meetings:
                self._meetings[erasure.meeting_key].speakers.pop(erasure.person, None)
            return [self._profiles.erase_person(tenant, erasure.person)]
        participants = self._profiles.find_participants(tenant, erasure.meeting)
        if erasure.meeting_key in self._meetings:
            participants |= self._meetings.pop(erasure.meeting_key).profiled_people
        return [
            self._profiles.erase_meeting(tenant, person, erasure.meeting)
            for person in sorted(participants)
        ]

    def _process_utterance(
        self, utterance: AnnotatedUtterance, handle: RecordHandle, now_ms: int
    ) -> Sequence[Event]:
        """Update the statistics with `utterance`, and emit a hint if a rule fires."""
        meeting = self._mark_meeting_active(utterance.meeting_key, now_ms)
        utterance_id = _UtteranceId(utterance.track, utterance.utterance)
        if not utterance.words or utterance_id in meeting.recent_utterance_ids:
            return ()
        meeting.recent_utterance_ids.append(utterance_id)
        meeting.turns.add_utterance(utterance)
        if utterance.voice:
            # A hint cannot be delivered privately to a user of a shared microphone.
            return ()
        if not self._people.get_person(utterance.tenant, utterance.owner).coaching:
            return ()

        speaker = meeting.get_or_add_speaker(utterance.owner)
        history = self._profiles.get_history(utterance.tenant, utterance.person)
        stats = self._record_speech(utterance, meeting, speaker, history)
        if now_ms - utterance.words[-1].end_ms > MAX_SPEECH_AGE_MS:
            return ()

        baseline_wpm = _estimate_live_baseline_wpm(utterance.language, history, stats, speaker)
        meeting_kind = self._settings.get_meeting(utterance).kind
        start_ms = utterance.words[0].start_ms
        findings = [
            *evaluate_speech_rules(speaker.window.compute_metrics(baseline_wpm)),
            *evaluate_turn_rules(meeting.turns, utterance.owner, meeting_kind, start_ms),
        ]
        finding = speaker.select_finding(findings, now_ms)
        if finding is None:
            return ()
        context = self._build_hint_context(utterance, speaker, finding, history)
        speaker.last_hint_ms_by_type[finding.hint_type] = now_ms
        speaker.recent_tips.append(context.tips[0])
        return self._emit_hint(utterance, context, handle, now_ms)

    def _record_speech(
        self,
        utterance: AnnotatedUtterance,
        meeting: _MeetingState,
        speaker: _SpeakerState,
        history: Sequence[MeetingSpeechStats],
    ) -> MeetingSpeechStats:
        """Add `utterance` to the speaker's window and statistics, and return the statistics."""
        stats = speaker.stats
        if stats is None:
            stats = _get_initial_stats(utterance, history)
        samples = speaker.window.add_utterance(utterance)
        # After a takeover, the saved statistics already include the replayed utterances. Once the
        # deduplication window is full, an earlier start time no longer indicates a replay.
        may_be_replay = len(meeting.recent_utterance_ids) < DEDUPLICATION_WINDOW_SIZE
        if utterance.utterance > stats.until_ms or not may_be_replay:
            stats = _accumulate_stats(stats, samples, utterance.utterance)
        speaker.stats = stats
        if utterance.person:
            meeting.profiled_people.add(utterance.person)
            self._profiles.update_stats(utterance.tenant, utterance.person, stats)
        return stats

    def _build_hint_context(
        self,
        utterance: AnnotatedUtterance,
        speaker: _SpeakerState,
        finding: Finding,
        history: Sequence[MeetingSpeechStats],
    ) -> HintContext:
        """Retrieve the tips for `finding`, and collect the metadata for the chat model."""
        meeting = self._settings.get_meeting(utterance)
        role = self._settings.get_track(utterance).role
        settings_terms = [meeting.kind, role] * TIP_QUERY_SETTINGS_WEIGHT
        query = " ".join([*settings_terms, *meeting.agenda, text_of(utterance.words)])
        tips = self._get_tip_library(utterance.tenant).find_best_tips(
            finding.cause, get_template_language(utterance.language), query, speaker.recent_tips
        )
        metadata: dict[str, object] = {
            "meeting": meeting.kind,
            "role": role,
            "agenda": meeting.agenda[:MAX_PROMPT_AGENDA_ITEMS],
            # The history may already include the current meeting.
            "first_meeting": len(history) <= 1,
        }
        return HintContext(finding, utterance.language, tips, metadata)

    def _emit_hint(
        self, utterance: AnnotatedUtterance, context: HintContext, handle: RecordHandle, now_ms: int
    ) -> Sequence[Event]:
        """Return the hint, or queue it for rewriting if there is a chat model."""
        hint = Hint(
            **utterance.track_ids,
            person=utterance.owner,
            language=utterance.language,
            at_ms=now_ms,
            advice=render_template(context),
            model=TEMPLATE_MODEL_NAME,
        )
        if self._chat_model is None:
            metrics.HINTS.labels("own").inc()
            return [hint]
        handle.retain()
        self._rewrite_queue.push(_PendingRewrite(self._chat_model, hint, context, handle), now_ms)
        return ()


def _complete_rewrite(
    rewrite: _PendingRewrite, result: Advice | Exception, elapsed_ms: float, now_ms: int
) -> list[Event]:
    """Return the rewritten hint, or the template hint if the chat model failed."""
    rewrite.handle.release()
    if isinstance(result, Exception):
        metrics.HINTS.labels("fallback").inc()
        return [rewrite.template_hint]
    metrics.HINTS.labels("model").inc()
    return [replace(rewrite.template_hint, advice=result, model=rewrite.chat_model.name)]


def _get_initial_stats(
    utterance: AnnotatedUtterance, history: Sequence[MeetingSpeechStats]
) -> MeetingSpeechStats:
    """Return the saved statistics for the utterance's meeting, or empty ones."""
    for stats in history:
        if stats.meeting == utterance.meeting:
            return stats
    return MeetingSpeechStats(utterance.meeting, utterance.language, utterance.words[0].start_ms)


def _accumulate_stats(
    stats: MeetingSpeechStats, samples: Sequence[WordSample], utterance_start_ms: int
) -> MeetingSpeechStats:
    disfluencies = collect_disfluencies(samples)
    filler_count = sum(1 for disfluency in disfluencies if disfluency.kind == "filler")
    return replace(
        stats,
        until_ms=max(stats.until_ms, utterance_start_ms),
        talk_ms=stats.talk_ms + sum(sample.talk_ms for sample in samples),
        n_words=stats.n_words + sum(sample.word_count for sample in samples),
        n_fillers=stats.n_fillers + filler_count,
    )


def _estimate_live_baseline_wpm(
    language: str,
    history: Sequence[MeetingSpeechStats],
    current_stats: MeetingSpeechStats,
    speaker: _SpeakerState,
) -> float:
    """Return the baseline from earlier meetings in `language` and from the current meeting.

    The speaker's window is compared with the baseline, so its share of the meeting is excluded.
    """
    window_share = speaker.window.talk_ms / max(1, current_stats.talk_ms)
    share_before_window = max(0, 1 - window_share)
    stats_before_window = replace(
        current_stats,
        talk_ms=round(current_stats.talk_ms * share_before_window),
        n_words=current_stats.n_words * share_before_window,
    )
    earlier_meetings = [
        stats
        for stats in history
        if stats.meeting != current_stats.meeting and stats.language == language
    ]
    return estimate_baseline_wpm([*earlier_meetings, stats_before_window])
