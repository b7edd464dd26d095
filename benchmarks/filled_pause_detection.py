"""Recall and precision of "uh" and "um" from audio, and false fillers in fluent speech.

A detected pause is correct if it is at most one word from a pause in the reference.
"""

from operator import attrgetter
from typing import NamedTuple

import click
from rapidfuzz.distance import Levenshtein

from benchmarks.common.arguments import manifest_argument
from benchmarks.common.captioning import caption_audio, create_model_provider
from benchmarks.common.clips import read_clips
from benchmarks.common.results import record_result
from surtitle.offline.caption import CaptionOptions
from surtitle.schemas.coaching import AnnotatedUtterance
from surtitle.text.words import normalize_word

FILLED_PAUSES = ("uh", "um")
POSITION_TOLERANCE_WORDS = 1
SPONTANEOUS_CORPORA = ("ami", "mfa", "earnings22")
FLUENT_CORPORA_BY_LANGUAGE = {"en": ("librispeech", "librispeech-long"), "zh": ("aishell1",)}


class LabeledWord(NamedTuple):
    """A normalized word, and its disfluency label or None."""

    text: str
    label: str | None


class PauseTranscript(NamedTuple):
    """A transcript whose filled pauses are separated from its other words."""

    words: list[str]
    pause_positions: list[int]
    """For each filled pause, the index of the word that it precedes."""


def recognize_labeled_words(model_provider, clip):
    options = CaptionOptions(languages=[clip.language], extra_stages=["alignment", "fillers"])
    events = caption_audio(model_provider, clip.audio, options)
    utterances = [event for event in events if isinstance(event, AnnotatedUtterance)]
    labeled_words = []
    for utterance in sorted(utterances, key=attrgetter("utterance")):
        for word, label in zip(utterance.words, utterance.kinds, strict=True):
            labeled_words.append(LabeledWord(normalize_word(word.text), label))
    return labeled_words


def separate_pauses(word_texts):
    """Return `word_texts` as a `PauseTranscript`."""
    transcript = PauseTranscript(words=[], pause_positions=[])
    for text in word_texts:
        if text in FILLED_PAUSES:
            transcript.pause_positions.append(len(transcript.words))
        else:
            transcript.words.append(text)
    return transcript


def project_position(reference_position, opcodes):
    """Yield the hypothesis positions that correspond to `reference_position` in the alignment.

    A position on the boundary between two edit operations has one in each.
    """
    for opcode in opcodes:
        if opcode.src_start <= reference_position <= opcode.src_end:
            offset = reference_position - opcode.src_start
            yield min(opcode.dest_start + offset, opcode.dest_end)


def find_nearby_position(expected_positions, detected_positions):
    """Return the first detected position within the tolerance of an expected one, or None."""
    for expected_position in expected_positions:
        for detected_position in detected_positions:
            if abs(detected_position - expected_position) <= POSITION_TOLERANCE_WORDS:
                return detected_position
    return None


def count_matching_pauses(reference, hypothesis):
    """Match the pauses greedily, each at most once, and return the number of matches."""
    opcodes = Levenshtein.opcodes(reference.words, hypothesis.words)
    unmatched_positions = list(hypothesis.pause_positions)
    match_count = 0
    for reference_position in reference.pause_positions:
        expected_positions = project_position(reference_position, opcodes)
        matched_position = find_nearby_position(expected_positions, unmatched_positions)
        if matched_position is not None:
            unmatched_positions.remove(matched_position)
            match_count += 1
    return match_count


def score_spontaneous_speech(model_provider, clips):
    """Return the recall and the precision of filled pauses in `clips`."""
    reference_count = 0
    detected_count = 0
    match_count = 0
    for clip in clips:
        reference = separate_pauses(map(normalize_word, clip.text.split()))
        # A recognized pause counts as detected only if the classifier has labeled it.
        hypothesis = separate_pauses(
            word.text
            for word in recognize_labeled_words(model_provider, clip)
            if word.label is not None or word.text not in FILLED_PAUSES
        )
        reference_count += len(reference.pause_positions)
        detected_count += len(hypothesis.pause_positions)
        match_count += count_matching_pauses(reference, hypothesis)
    return {
        "reference_count": reference_count,
        "recall": round(match_count / reference_count, 2),
        "precision": round(match_count / detected_count, 2),
    }


def score_fluent_speech(model_provider, clips):
    """Return the rate of detected fillers in `clips`, whose speech has none."""
    false_positive_count = 0
    for clip in clips:
        labels = [word.label for word in recognize_labeled_words(model_provider, clip)]
        false_positive_count += labels.count("filler")
    duration_minutes = sum(clip.duration_s for clip in clips) / 60
    return {"false_positives_per_minute": round(false_positive_count / duration_minutes, 2)}


@click.command(help=__doc__)
@manifest_argument
def main(manifest_path):
    model_provider = create_model_provider()
    clips = read_clips(manifest_path, *SPONTANEOUS_CORPORA)
    record_result("filled_pause_detection", score_spontaneous_speech(model_provider, clips))
    for language, corpora in FLUENT_CORPORA_BY_LANGUAGE.items():
        metrics = score_fluent_speech(model_provider, read_clips(manifest_path, *corpora))
        record_result(f"filled_pause_detection:fluent:{language}", metrics)


if __name__ == "__main__":
    main()
