"""The subtitles stage: deduplicates committed words and adds each track's speaker."""

from collections.abc import Sequence
from typing import NamedTuple, override

from cachetools import FIFOCache
from msgspec.structs import replace

from surtitle.schemas.events import AlignedUtterance, Correction, Event, Update
from surtitle.schemas.transcript import LineId, count_duplicate_words, get_line_id
from surtitle.streams import metrics
from surtitle.streams.stage import RecordHandle, Stage
from surtitle.streams.views.settings import SettingsView

# Duplicates of older lines are forwarded. The consumers' merge rule discards them.
MAX_TRACKED_LINES = 20_000


class _LineProgress(NamedTuple):
    """How much of a line has been produced to the `subtitles` topic."""

    committed_word_count: int
    is_final: bool


class SubtitlesStage(Stage):
    """Forwards its input to the `subtitles` topic, producing each committed word only once."""

    def __init__(self, settings: SettingsView) -> None:
        self._settings = settings
        self._progress_by_line: FIFOCache[LineId, _LineProgress] = FIFOCache(MAX_TRACKED_LINES)

    @override
    def restore(self, event: Event) -> None:
        if isinstance(event, Update):
            self._deduplicate_update(event)

    @override
    def receive(self, event: Event, handle: RecordHandle, now_ms: int) -> Sequence[Event]:
        return self._forward_event(event, now_ms)

    def _forward_event(self, event: Event, now_ms: int) -> Sequence[Event]:
        if isinstance(event, Update):
            return self._forward_update(event, now_ms)
        if isinstance(event, AlignedUtterance):
            # Of the `words` topic, viewers need only the refinements.
            return ()
        if isinstance(event, Correction) and not event.model:
            metrics.CORRECTIONS.inc()
        return [event]

    def _forward_update(self, update: Update, now_ms: int) -> Sequence[Event]:
        new_update = self._deduplicate_update(update)
        if new_update is None:
            return ()
        if update.final:
            # Its age is not recorded, because it includes the pause that ends the utterance.
            metrics.LINES.inc()
        elif not update.source_language:
            age_ms = max(0, now_ms - update.end_ms)
            metrics.CAPTION_AGE_SECONDS.observe(age_ms / 1000)
        track = self._settings.get_track(update)
        return [replace(new_update, speaker=track.speaker, person=track.person, sent_ms=now_ms)]

    def _deduplicate_update(self, update: Update) -> Update | None:
        """Record `update` as produced, and return it without the words that were produced before.

        Returns None if the update is out of order or its line is already final.
        """
        line_id = get_line_id(update)
        progress = self._progress_by_line.get(line_id)
        if progress is None:
            progress = _LineProgress(committed_word_count=update.index, is_final=False)
        duplicate_count = count_duplicate_words(update, progress.committed_word_count)
        if progress.is_final or duplicate_count is None:
            return None
        new_words = update.committed[duplicate_count:]
        committed_word_count = progress.committed_word_count + len(new_words)
        self._progress_by_line[line_id] = _LineProgress(committed_word_count, update.final)
        return replace(update, index=progress.committed_word_count, committed=new_words)
