"""The sentences that survive when English and Mandarin clips alternate in one recording.

\b
pause          sentences that are 0.25 s apart
no-pause       the same sentences without a pause
short-replies  each sentence is followed by under a second of a clip in the other language

A sentence is kept if the transcript has at least half of its words or characters, and it has the
right language if most of those are on a line with that language. It is invented if most words in
its time range are not in the reference. `failures` lists every sentence with a defect.
"""

import random
from bisect import bisect_right
from dataclasses import dataclass, field
from itertools import accumulate, islice
from typing import NamedTuple

import click
from rapidfuzz.distance import LCSseq

from benchmarks.common.arguments import (
    create_parts_argument,
    manifest_argument,
    pinned_model_option,
)
from benchmarks.common.clips import concatenate_with_pauses, read_clips, trim_silence
from benchmarks.common.peers import estimate_reference_words
from benchmarks.common.references import Reference, compute_error_rate_pct, split_timed_units
from benchmarks.common.results import record_result
from benchmarks.common.transcribers import (
    RecognizedWord,
    System,
    Transcriber,
    create_systems_option,
    join_words,
)
from surtitle.audio.pcm import SAMPLE_RATE, FloatArray
from tests.support.error_rate import split_scoring_units

LANGUAGES = ("en", "zh")
PAUSE_DURATION_S = 0.25
# A longer clip may have several sentences.
MAX_SENTENCE_DURATION_S = 8
MIN_REPLY_DURATION_S = 0.4
MAX_REPLY_DURATION_S = 0.95
MIN_KEPT_RATIO = 0.5
# faster-whisper detects one language for a whole recording.
SURTITLE_SYSTEMS = [system for system in System if system is not System.FASTER_WHISPER]


class Sentence(NamedTuple):
    """A clip without its leading and trailing silence, or the start of one."""

    audio: FloatArray
    reference: Reference
    is_reply: bool = False


class Conversation(NamedTuple):
    """The sentences of a recording, each of which is followed by a pause."""

    name: str
    sentences: list[Sentence]
    pause_duration_s: float


@dataclass
class SentenceResult:
    """The recognized units that match a sentence, and the unmatched ones in its time range."""

    sentence: Sentence
    matched_units: list[RecognizedWord] = field(default_factory=list)
    unmatched_units: list[RecognizedWord] = field(default_factory=list)

    @property
    def is_kept(self):
        expected_count = len(split_scoring_units(self.sentence.reference.text))
        return len(self.matched_units) >= MIN_KEPT_RATIO * expected_count

    @property
    def has_right_language(self):
        languages = [unit.language for unit in self.matched_units]
        right_count = languages.count(self.sentence.reference.language)
        return self.is_kept and right_count > len(languages) - right_count

    @property
    def is_invented(self):
        return len(self.unmatched_units) > len(self.matched_units)


def shuffle_sentences(clips, language, seed):
    """Return the sentences in `language`, in an order that `seed` determines."""
    sentences = [
        Sentence(trim_silence(clip.audio), Reference(language, clip.text))
        for clip in clips
        if clip.language == language and clip.text and clip.duration_s <= MAX_SENTENCE_DURATION_S
    ]
    random.Random(seed).shuffle(sentences)
    return sentences


def generate_replies(sentences):
    """Yield the first words of each sentence, if they end within the range of reply durations."""
    for audio, reference, _ in sentences:
        timed_words = estimate_reference_words(audio, reference)
        words = [word for word in timed_words if word.end_s <= MAX_REPLY_DURATION_S]
        if words and words[-1].end_s >= MIN_REPLY_DURATION_S:
            reply_audio = audio[: round(words[-1].end_s * SAMPLE_RATE)]
            yield Sentence(
                reply_audio, Reference.from_words(reference.language, words), is_reply=True
            )


def interleave_sentences(first_sentences, second_sentences, pair_count):
    """Return `pair_count` sentences of each iterable, in alternation."""
    pairs = list(islice(zip(first_sentences, second_sentences, strict=False), pair_count))
    if len(pairs) < pair_count:
        raise click.UsageError(
            f"MANIFEST has suitable clips for {len(pairs)} of {pair_count} pairs: reduce --pairs"
        )
    return [sentence for pair in pairs for sentence in pair]


def build_paused_conversations(english, mandarin, pair_count):
    sentences = interleave_sentences(english, mandarin, pair_count)
    return [Conversation("pause", sentences, PAUSE_DURATION_S)]


def build_unpaused_conversations(english, mandarin, pair_count):
    return [Conversation("no-pause", interleave_sentences(english, mandarin, pair_count), 0)]


def build_reply_conversations(english, mandarin, pair_count):
    """Return English with Mandarin replies, and Mandarin with English replies."""
    return [
        Conversation(
            f"short-replies-{other_sentences[0].reference.language}",
            interleave_sentences(sentences, generate_replies(other_sentences), pair_count),
            PAUSE_DURATION_S,
        )
        for sentences, other_sentences in ((english, mandarin), (mandarin, english))
    ]


def assign_units(conversation, words):
    """Return a result for each sentence, by the longest common subsequence of the whole text."""
    results = [SentenceResult(sentence) for sentence in conversation.sentences]
    expected_texts = []
    results_by_expected_index = []
    for result in results:
        texts = split_scoring_units(result.sentence.reference.text)
        expected_texts += texts
        results_by_expected_index += [result] * len(texts)
    slot_durations_s = [
        len(sentence.audio) / SAMPLE_RATE + conversation.pause_duration_s
        for sentence in conversation.sentences[:-1]
    ]
    # The boundary between two sentences is the middle of their pause.
    boundaries_s = [
        end_s - conversation.pause_duration_s / 2 for end_s in accumulate(slot_durations_s)
    ]

    units = split_timed_units(words)
    for opcode in LCSseq.opcodes(expected_texts, [unit.text for unit in units]):
        for offset, unit in enumerate(units[opcode.dest_start : opcode.dest_end]):
            if opcode.tag == "equal":
                results_by_expected_index[opcode.src_start + offset].matched_units.append(unit)
            else:
                results[bisect_right(boundaries_s, unit.midpoint_s)].unmatched_units.append(unit)
    return results


def count_results(results):
    return {
        "count": len(results),
        "kept": sum(result.is_kept for result in results),
        "right_language": sum(result.has_right_language for result in results),
        "invented": sum(result.is_invented for result in results),
    }


def describe_failure(result):
    units = sorted(result.matched_units + result.unmatched_units, key=lambda unit: unit.midpoint_s)
    return {
        "expected": result.sentence.reference.text,
        "actual": " ".join(unit.text for unit in units),
        "languages": sorted({unit.language for unit in units}),
    }


def score_conversation(conversation, words):
    """Return the counts for the sentences and for any replies, and the overall error rate."""
    results = assign_units(conversation, words)
    metrics = {
        "sentences": count_results([result for result in results if not result.sentence.is_reply])
    }
    reply_results = [result for result in results if result.sentence.is_reply]
    if reply_results:
        metrics["replies"] = count_results(reply_results)
    text = " ".join(sentence.reference.text for sentence in conversation.sentences)
    metrics["error_pct"] = compute_error_rate_pct([(join_words(words), Reference("mul", text))])
    metrics["failures"] = [
        describe_failure(result)
        for result in results
        if result.is_invented or not result.has_right_language
    ]
    return metrics


@click.command(help=__doc__)
@manifest_argument
@create_parts_argument(
    {
        "pause": build_paused_conversations,
        "no-pause": build_unpaused_conversations,
        "short-replies": build_reply_conversations,
    }
)
@create_systems_option([System.CAPTION, System.LIVE], choices=SURTITLE_SYSTEMS)
@pinned_model_option
@click.option("--pairs", "pair_count", default=5, type=click.IntRange(min=1), show_default=True)
@click.option("--seed", default=0, show_default=True, help="Selects the clips and their order.")
@click.option("--restrict", "is_restricted", is_flag=True, help="Allow only English and Mandarin.")
def main(manifest_path, parts, systems, model_name, pair_count, seed, is_restricted):
    clips = read_clips(manifest_path)
    english, mandarin = (shuffle_sentences(clips, language, seed) for language in LANGUAGES)
    if not english or not mandarin:
        raise click.UsageError(
            f"MANIFEST needs en and zh clips of at most {MAX_SENTENCE_DURATION_S} s"
        )
    allowed_languages = LANGUAGES if is_restricted else ()
    result_prefix = "language_switching:restricted" if is_restricted else "language_switching"
    for build_conversations in parts:
        for conversation in build_conversations(english, mandarin, pair_count):
            audio_parts = [sentence.audio for sentence in conversation.sentences]
            audio = concatenate_with_pauses(audio_parts, conversation.pause_duration_s)
            for system in systems:
                words = Transcriber(system, model_name).transcribe(audio, allowed_languages)
                result_name = f"{result_prefix}:{conversation.name}:seed={seed}:{system}"
                record_result(result_name, score_conversation(conversation, words))


if __name__ == "__main__":
    main()
