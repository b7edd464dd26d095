"""Latency and flicker of live translations, as a viewer observes them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from benchmarks.common.caption_metrics import count_erased_units
from benchmarks.common.percentiles import compute_percentile_ms
from surtitle.schemas.events import Update, Word
from surtitle.schemas.transcript import Transcript, get_line_id, text_of
from tests.support.error_rate import split_scoring_units
from tests.support.fault_injection import ReceivedEvent


@dataclass
class _SourceLineProgress:
    """Tracks how much of a source line its translation includes."""

    display_times_s: list[float] = field(default_factory=list)
    """The time at which each source word was first displayed."""
    consumed_count: int = 0
    """The number of source words that the translator has had as input."""
    rendered_count: int = 0
    """The number of source words up to the last one that a translated word is aligned to."""

    def add_source_words(self, word_count: int, time_s: float) -> None:
        """Extend the line to `word_count` words, and record `time_s` for the new ones."""
        new_word_count = word_count - len(self.display_times_s)
        self.display_times_s += [time_s] * new_word_count

    def advance_consumed_count(self, word_count: int, time_s: float) -> list[float]:
        """Return the latencies of the newly consumed source words."""
        latencies_s = self._compute_latencies_s(self.consumed_count, word_count, time_s)
        self.consumed_count = max(self.consumed_count, word_count)
        return latencies_s

    def advance_rendered_count(self, word_count: int, time_s: float) -> list[float]:
        """Return the latencies of the newly rendered source words."""
        latencies_s = self._compute_latencies_s(self.rendered_count, word_count, time_s)
        self.rendered_count = max(self.rendered_count, word_count)
        return latencies_s

    def _compute_latencies_s(self, start_index: int, end_index: int, time_s: float) -> list[float]:
        display_times_s = self.display_times_s[start_index:end_index]
        return [time_s - display_time_s for display_time_s in display_times_s]


def score_translations(meetings: Iterable[Sequence[ReceivedEvent]]) -> dict[str, float | None]:
    """Return the metrics of all `meetings`, each given as the events that a viewer received."""
    consumed_latencies_s = []
    rendered_latencies_s = []
    texts_by_line_id = defaultdict(list)
    early_commit_count = 0
    for received_events in meetings:
        transcript = Transcript()
        progress_by_source_line = defaultdict(_SourceLineProgress)
        for time_s, update in received_events:
            if not isinstance(update, Update):
                continue
            line = transcript.merge(update)
            if line is None:
                continue
            words = [*line.committed, *line.tentative]
            progress = progress_by_source_line[update.track, update.utterance]
            if not update.source_language:
                progress.add_source_words(len(words), time_s)
                continue
            consumed_latencies_s += progress.advance_consumed_count(update.n_source_words, time_s)
            rendered_count = _count_rendered_source_words(update, words)
            rendered_latencies_s += progress.advance_rendered_count(rendered_count, time_s)
            texts_by_line_id[get_line_id(update)].append(text_of(words))
            if not update.final:
                committed_text = text_of(update.committed)
                early_commit_count += len(split_scoring_units(committed_text))

    line_histories = texts_by_line_id.values()
    final_unit_counts = [len(split_scoring_units(texts[-1])) for texts in line_histories]
    final_unit_count = max(1, sum(final_unit_counts))
    erased_unit_count = sum(map(count_erased_units, line_histories))
    return {
        "translation_p50_ms": compute_percentile_ms(consumed_latencies_s, 50),
        "translation_p95_ms": compute_percentile_ms(consumed_latencies_s, 95),
        "rendered_p50_ms": compute_percentile_ms(rendered_latencies_s, 50),
        "translation_erasure": round(erased_unit_count / final_unit_count, 2),
        "committed_early_pct": round(100 * early_commit_count / final_unit_count),
    }


def _count_rendered_source_words(update: Update, translated_words: Sequence[Word]) -> int:
    """Count the source words up to the last one that any of `translated_words` is aligned to."""
    if update.final:
        return update.n_source_words
    return max((word.link + 1 for word in translated_words), default=0)
