"""The share of words that offline and online diarization assign to the correct speaker.

The recordings are AMI meetings, and conversations composed from LibriSpeech readers that are not
in the speaker embedder's training data.
"""

import random
from collections import Counter, defaultdict
from typing import NamedTuple

import click
import numpy as np
from scipy.optimize import linear_sum_assignment

from benchmarks.common.arguments import manifest_argument
from benchmarks.common.captioning import caption_audio, create_model_provider
from benchmarks.common.clips import (
    PAUSE_DURATION_S,
    concatenate_with_pauses,
    read_clips,
    read_low_overlap_clips,
)
from benchmarks.common.references import match_words
from benchmarks.common.results import record_result
from surtitle.agents.alignment.diarization import OnlineDiarizer
from surtitle.audio.pcm import SAMPLES_PER_MS, FloatArray
from surtitle.models.speaker.spectral import SpectralEmbedder
from surtitle.offline.caption import CaptionOptions, assemble_lines

# One conversation for each item.
CONVERSATION_SPEAKER_COUNTS = (2, 2, 3, 3, 4, 4)
TURNS_PER_SPEAKER = 4
MIN_EMBEDDED_DURATION_MS = 100


class DiarizedWord(NamedTuple):
    """A recognized word, and the speaker label that diarization gave it."""

    text: str
    start_ms: int
    speaker_label: str | int | None


class Turn(NamedTuple):
    """One sentence of a conversation."""

    speaker: str
    audio: FloatArray


def generate_conversations(manifest_path):
    """Yield the turns of each conversation, in a seeded random order."""
    random_generator = random.Random(0)
    turns_by_speaker = {}
    for clip in read_clips(manifest_path, "librispeech-long"):
        turns_by_speaker[clip.speaker] = [
            Turn(clip.speaker, clip.audio[sample_range])
            for sample_range in clip.sentence_ranges[:TURNS_PER_SPEAKER]
        ]
    for speaker_count in CONVERSATION_SPEAKER_COUNTS:
        turns = []
        for speaker in random_generator.sample(sorted(turns_by_speaker), speaker_count):
            turns += turns_by_speaker[speaker]
        random_generator.shuffle(turns)
        yield turns


def compute_turn_boundaries_ms(turns):
    """Return the midpoint of each pause between two of `turns`."""
    pause_duration_ms = PAUSE_DURATION_S * 1000
    durations_ms = [len(turn.audio) / SAMPLES_PER_MS + pause_duration_ms for turn in turns[:-1]]
    return np.cumsum(durations_ms) - pause_duration_ms / 2


def diarize_words(model_provider, audio):
    """Return the words of `audio` by mode: as `caption` labels them, and as a live stage would."""
    options = CaptionOptions(languages=["en"], diarize=True)
    lines = assemble_lines(caption_audio(model_provider, audio, options))
    embedder = SpectralEmbedder()
    online_diarizer = OnlineDiarizer(embedder.similarity_threshold)
    offline_words = []
    online_words = []
    for line in lines:
        words = line.committed
        start_ms = words[0].start_ms
        end_ms = max(words[-1].end_ms, start_ms + MIN_EMBEDDED_DURATION_MS)
        embedding = embedder.embed(audio[start_ms * SAMPLES_PER_MS : end_ms * SAMPLES_PER_MS])
        speech_duration_ms = sum(word.end_ms - word.start_ms for word in words)
        online_label = online_diarizer.assign_speaker(embedding, speech_duration_ms)
        for word in words:
            offline_words.append(DiarizedWord(word.text, word.start_ms, line.latest.speaker))
            online_words.append(DiarizedWord(word.text, word.start_ms, online_label))
    return {"offline": offline_words, "online": online_words}


def count_correct_words(confusion_counts):
    """Count the correct words under the optimal one-to-one mapping of labels to speakers.

    `confusion_counts` is the number of words for each `(speaker, label)` of one recording.
    """
    if not confusion_counts:
        return 0
    speakers = list({speaker for speaker, _ in confusion_counts})
    labels = list({label for _, label in confusion_counts})
    confusion_matrix = np.zeros((len(speakers), len(labels)), int)
    for (speaker, label), word_count in confusion_counts.items():
        confusion_matrix[speakers.index(speaker), labels.index(label)] = word_count
    row_indices, column_indices = linear_sum_assignment(confusion_matrix, maximize=True)
    return confusion_matrix[row_indices, column_indices].sum()


def record_accuracy(corpus, confusions_by_mode):
    """Record each mode's accuracy, given its confusion counts for each recording."""
    for mode, confusions in confusions_by_mode.items():
        correct_count = sum(map(count_correct_words, confusions))
        word_count = sum(confusion_counts.total() for confusion_counts in confusions)
        metrics = {"correct_pct": round(100 * correct_count / word_count), "word_count": word_count}
        record_result(f"diarization:{corpus}:{mode}", metrics)


def measure_meetings(model_provider, manifest_path):
    confusions_by_mode = defaultdict(list)
    for clip in read_low_overlap_clips(manifest_path, "ami"):
        for mode, words in diarize_words(model_provider, clip.audio).items():
            confusion_counts = Counter(
                (reference_word.speaker, word.speaker_label)
                for reference_word, word in match_words(clip.words, words)
            )
            confusions_by_mode[mode].append(confusion_counts)
    record_accuracy("ami", confusions_by_mode)


def measure_conversations(model_provider, manifest_path):
    confusions_by_mode = defaultdict(list)
    for turns in generate_conversations(manifest_path):
        audio = concatenate_with_pauses(turn.audio for turn in turns)
        boundaries_ms = compute_turn_boundaries_ms(turns)
        for mode, words in diarize_words(model_provider, audio).items():
            confusion_counts = Counter()
            for word in words:
                turn_index = np.searchsorted(boundaries_ms, word.start_ms)
                confusion_counts[turns[turn_index].speaker, word.speaker_label] += 1
            confusions_by_mode[mode].append(confusion_counts)
    record_accuracy("librispeech", confusions_by_mode)


@click.command(help=__doc__)
@manifest_argument
def main(manifest_path):
    model_provider = create_model_provider()
    measure_meetings(model_provider, manifest_path)
    measure_conversations(model_provider, manifest_path)


if __name__ == "__main__":
    main()
