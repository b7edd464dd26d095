"""One speaker's pace, pauses, disfluencies and prosody over a sliding window of talk time."""

import math
import statistics
from bisect import bisect
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from msgspec import Struct

from surtitle.schemas.coaching import AnnotatedUtterance, FillerKind, MeetingSpeechStats
from surtitle.schemas.events import Prosody, Word
from surtitle.schemas.topics import MINUTE_MS
from surtitle.schemas.transcript import text_of
from surtitle.text.words import UNSPACED_SCRIPT_PATTERN, normalize_word

WINDOW_MS = 30_000
# Bounds the number of words in the window even if they have no duration.
MIN_MEAN_WORD_MS = 20
# A longer silence is not talk time, and a longer word counts as this long.
MAX_PAUSE_MS = 2500
# The lower bounds of the pause histogram's bins.
PAUSE_BINS_MS = (250, 400, 650, 1000, 1600)

# Each of these is a filler by itself, even next to another filler.
STANDALONE_FILLERS = ("uh", "um", "嗯", "呃")
DISFLUENCY_CONTEXT_WORDS = 5

TYPICAL_PACE_WPM = 150
# A typical pace in Chinese is 240 characters a minute.
CHARACTERS_PER_WORD = 1.6
# The baseline starts from a prior of this much talk time at the typical pace.
BASELINE_PRIOR_MS = 60_000
# The ratios to the baseline beyond which a pace is fast or slow.
FAST_PACE_RATIO = 1.2
SLOW_PACE_RATIO = 0.75
# An atypical baseline is clamped, so that a typical pace is never fast or slow.
MIN_BASELINE_FOR_FAST_WPM = 0.9 * TYPICAL_PACE_WPM
MAX_BASELINE_FOR_SLOW_WPM = 1.1 * TYPICAL_PACE_WPM
# A faster pace is hard to follow, whatever the baseline.
MAX_PACE_WPM = 210
# Pace variation is measured between chunks of this much talk time.
PACE_CHUNK_MS = 6000
MIN_PACE_CHUNK_COUNT = 3
MAX_STEADY_VARIATION = 0.35

# The precision of the metrics that have a unit, and of the dimensionless ones.
MEASUREMENT_DECIMALS = 1
RATIO_DECIMALS = 2

type Rhythm = Literal["steady", "fast", "slow", "uneven"]
type PaceUnit = Literal["words", "characters"]


class Disfluency(Struct):
    """A filler, repeat or repair with its surrounding text, as it appears in a report's JSON."""

    text: str
    start_ms: int
    end_ms: int
    kind: FillerKind
    before: str = ""
    after: str = ""


class WordSample(NamedTuple):
    """The measurements of one word and of the pause before it."""

    talk_ms: int
    """The duration of the word and the pause."""
    pause_ms: int
    word_count: float
    """The word's contribution to the pace: 0 for a filler, and a fraction for a character."""
    is_ideographic: bool
    confidence: float
    disfluency: Disfluency | None
    """The disfluency that starts at this word."""
    prosody: Prosody | None


class SpeechMetrics(Struct):
    """The metrics of a `SpeechWindow`. The field names are those of a report's JSON."""

    talk_s: float
    pace: int
    """In `unit` per minute, as is `baseline`."""
    unit: PaceUnit
    baseline: int
    variation: float
    """The coefficient of variation of the pace."""
    rhythm: Rhythm
    n_fillers: int
    n_stumbles: int
    """The number of repeats and repairs."""
    commonest_filler: str | None
    n_pauses: int
    pause_entropy: float
    """The normalized entropy of the pause histogram: 0 if all pauses are in one bin, at most 1."""
    pitch_range: float | None
    energy_db: float | None
    confidence: float


class _RunKey(NamedTuple):
    """Consecutive words with equal keys form one disfluency."""

    label: FillerKind | None
    standalone_index: int | None


def find_disfluencies(
    words: Sequence[Word], labels: Sequence[FillerKind | None]
) -> dict[int, Disfluency]:
    """Merge runs of equally labelled words, and return them by the index of their first word.

    "You know" is one filler, and "um, you know" is two.
    """

    def get_run_key(index: int) -> _RunKey:
        if normalize_word(words[index].text) in STANDALONE_FILLERS:
            # The index makes the key unique, so the word forms a run of its own.
            return _RunKey(labels[index], standalone_index=index)
        return _RunKey(labels[index], standalone_index=None)

    disfluencies = {}
    for (label, _), run in groupby(range(len(words)), get_run_key):
        if label is None:
            continue
        indices = list(run)
        start = indices[0]
        stop = indices[-1] + 1
        context_start = max(0, start - DISFLUENCY_CONTEXT_WORDS)
        context_stop = stop + DISFLUENCY_CONTEXT_WORDS
        run_text = "".join(word.text for word in words[start:stop])
        disfluencies[start] = Disfluency(
            text=run_text.strip(" ,.，。"),
            start_ms=words[start].start_ms,
            end_ms=words[stop - 1].end_ms,
            kind=label,
            before=text_of(words[context_start:start]),
            after=text_of(words[stop:context_stop]),
        )
    return disfluencies


def compute_pace(word_count: float, talk_ms: float, unit: PaceUnit = "words") -> int:
    """Return the pace in `unit` per minute."""
    pace_wpm = word_count * MINUTE_MS / max(1, talk_ms)
    if unit == "characters":
        return round(pace_wpm * CHARACTERS_PER_WORD)
    return round(pace_wpm)


def estimate_baseline_wpm(history: Sequence[MeetingSpeechStats]) -> float:
    """Return the mean pace in `history`, smoothed towards the typical pace by a prior."""
    prior_word_count = TYPICAL_PACE_WPM * BASELINE_PRIOR_MS / MINUTE_MS
    word_count = sum(stats.n_words for stats in history) + prior_word_count
    talk_ms = sum(stats.talk_ms for stats in history) + BASELINE_PRIOR_MS
    return word_count * MINUTE_MS / talk_ms


def collect_disfluencies(samples: Sequence[WordSample]) -> list[Disfluency]:
    """Return the disfluencies in `samples`, in the order spoken."""
    return [sample.disfluency for sample in samples if sample.disfluency]


class SpeechWindow:
    """The samples of one speaker's most recent `window_ms` of talk time."""

    def __init__(self, window_ms: float = WINDOW_MS) -> None:
        self.samples: deque[WordSample] = deque()
        self.talk_ms = 0
        self.end_ms = 0
        self._window_ms = window_ms

    def add_utterance(self, utterance: AnnotatedUtterance) -> list[WordSample]:
        """Append the words of `utterance`, evict the oldest, and return the new samples."""
        disfluencies = find_disfluencies(utterance.words, utterance.kinds)
        new_samples = []
        for index, (word, label) in enumerate(zip(utterance.words, utterance.kinds, strict=True)):
            gap_ms = word.start_ms - self.end_ms
            pause_ms = gap_ms if 0 < gap_ms <= MAX_PAUSE_MS else 0
            duration_ms = min(max(0, word.end_ms - word.start_ms), MAX_PAUSE_MS)
            normalized_text = normalize_word(word.text)
            sample = WordSample(
                talk_ms=pause_ms + duration_ms,
                pause_ms=pause_ms,
                word_count=0.0 if label == "filler" else _count_words(normalized_text),
                is_ideographic=bool(UNSPACED_SCRIPT_PATTERN.search(normalized_text)),
                confidence=word.confidence,
                disfluency=disfluencies.get(index),
                prosody=utterance.prosody,
            )
            new_samples.append(sample)
            self.end_ms = max(self.end_ms, word.end_ms)
        self.samples.extend(new_samples)
        self.talk_ms += sum(sample.talk_ms for sample in new_samples)
        max_sample_count = self._window_ms / MIN_MEAN_WORD_MS
        while self.talk_ms > self._window_ms or len(self.samples) > max_sample_count:
            self.talk_ms -= self.samples.popleft().talk_ms
        return new_samples

    def compute_pause_histogram(self) -> Counter[int]:
        """Return the number of pauses by the lower bound of their bin in `PAUSE_BINS_MS`."""
        histogram = Counter[int]()
        for sample in self.samples:
            if sample.pause_ms >= PAUSE_BINS_MS[0]:
                bin_index = bisect(PAUSE_BINS_MS, sample.pause_ms) - 1
                histogram[PAUSE_BINS_MS[bin_index]] += 1
        return histogram

    def compute_metrics(self, baseline_wpm: float) -> SpeechMetrics:
        """Return the window's metrics, with the rhythm judged against `baseline_wpm`."""
        samples = self.samples
        word_count = sum(sample.word_count for sample in samples)
        ideographic_count = sum(sample.word_count for sample in samples if sample.is_ideographic)
        unit: PaceUnit = "characters" if ideographic_count > word_count / 2 else "words"
        pace_wpm = compute_pace(word_count, self.talk_ms)
        variation = self._compute_pace_variation()

        disfluencies = collect_disfluencies(samples)
        filler_counts = Counter(
            disfluency.text.lower() for disfluency in disfluencies if disfluency.kind == "filler"
        )
        pause_histogram = self.compute_pause_histogram()
        prosodies = [sample.prosody for sample in samples if sample.prosody]
        confidence = statistics.fmean(sample.confidence for sample in samples) if samples else 1.0
        return SpeechMetrics(
            talk_s=round(self.talk_ms / 1000, MEASUREMENT_DECIMALS),
            pace=compute_pace(word_count, self.talk_ms, unit),
            unit=unit,
            baseline=compute_pace(baseline_wpm, MINUTE_MS, unit),
            variation=round(variation, RATIO_DECIMALS),
            rhythm=_classify_rhythm(pace_wpm, baseline_wpm, variation),
            n_fillers=filler_counts.total(),
            n_stumbles=len(disfluencies) - filler_counts.total(),
            commonest_filler=max(filler_counts, key=filler_counts.__getitem__, default=None),
            n_pauses=pause_histogram.total(),
            pause_entropy=round(_compute_normalized_entropy(pause_histogram), RATIO_DECIMALS),
            pitch_range=_compute_rounded_median([prosody.pitch_range for prosody in prosodies]),
            energy_db=_compute_rounded_median([prosody.energy_db for prosody in prosodies]),
            confidence=round(confidence, RATIO_DECIMALS),
        )

    def _compute_pace_variation(self) -> float:
        """Return the coefficient of variation of the chunks' paces."""
        paces = list(self._iter_chunk_paces())
        if len(paces) < MIN_PACE_CHUNK_COUNT:
            return 0.0
        mean_pace = statistics.mean(paces)
        if mean_pace == 0:
            return 0.0
        return statistics.stdev(paces) / mean_pace

    def _iter_chunk_paces(self) -> Iterator[int]:
        """Yield the words per minute of each complete `PACE_CHUNK_MS` of talk time."""
        word_count = 0.0
        talk_ms = 0
        for sample in self.samples:
            word_count += sample.word_count
            talk_ms += sample.talk_ms
            if talk_ms >= PACE_CHUNK_MS:
                yield compute_pace(word_count, talk_ms)
                word_count = 0.0
                talk_ms = 0


def _count_words(normalized_text: str) -> float:
    """Return how many words `normalized_text` counts as in the pace."""
    ideograph_count = len(UNSPACED_SCRIPT_PATTERN.findall(normalized_text))
    if ideograph_count:
        return ideograph_count / CHARACTERS_PER_WORD
    return 1.0 if normalized_text else 0.0


def _compute_rounded_median(values: Sequence[float]) -> float | None:
    return round(statistics.median(values), MEASUREMENT_DECIMALS) if values else None


def _compute_normalized_entropy(histogram: Counter[int]) -> float:
    """Return the Shannon entropy of a pause `histogram`, scaled to the range 0 to 1."""
    probabilities = [count / histogram.total() for count in histogram.values()]
    bin_count = len(PAUSE_BINS_MS)
    return sum(probability * math.log(1 / probability, bin_count) for probability in probabilities)


def _classify_rhythm(pace_wpm: int, baseline_wpm: float, variation: float) -> Rhythm:
    fast_threshold_wpm = FAST_PACE_RATIO * max(baseline_wpm, MIN_BASELINE_FOR_FAST_WPM)
    if pace_wpm > min(MAX_PACE_WPM, fast_threshold_wpm):
        return "fast"
    slow_threshold_wpm = SLOW_PACE_RATIO * min(baseline_wpm, MAX_BASELINE_FOR_SLOW_WPM)
    if pace_wpm < slow_threshold_wpm:
        return "slow"
    if variation > MAX_STEADY_VARIATION:
        return "uneven"
    return "steady"
