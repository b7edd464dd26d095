"""The effect of a glossary on speech recognition. Glossaries are padded with pseudowords.

\b
accuracy  corrections and false insertions of synthesized names and of rare words in real speech
cost      the CPU time of live ASR with and without a large glossary
"""

import time
from collections import Counter
from itertools import batched, chain
from typing import NamedTuple

import click

from benchmarks.common.arguments import create_parts_argument, manifest_argument
from benchmarks.common.captioning import create_model_provider
from benchmarks.common.clips import concatenate_with_pauses, read_clips
from benchmarks.common.results import record_result
from benchmarks.common.synthetic_data import (
    LARGE_GLOSSARY_SIZE,
    TYPICAL_GLOSSARY_SIZE,
    build_padded_glossary,
    generate_names,
)
from surtitle.agents.glossary_cache import get_lexicon
from surtitle.audio.chunking import split_at_pauses
from surtitle.audio.pcm import FloatArray, decode_s16le, encode_s16le
from surtitle.models.recognition.requests import TranscriptionRequest
from surtitle.text.words import normalize_word
from tests.support.asr_stage import start_asr_stage
from tests.support.error_rate import count_word_errors, split_scoring_units
from tests.support.events import make_audio_frames
from tests.support.speech import synthesize_speech

SENTENCE_TEMPLATES = (
    "We moved the whole service to {} last month.",
    "Please ask the team at {} about the contract.",
    "I think that {} is ready for the next release.",
    "The numbers from {} look much better now.",
)
VOICES = ("ljspeech", "john")
SYNTHESIZED_NAME_COUNT = 48
# Differs from the seed of the padding, so that the spoken names are other pseudowords.
SYNTHESIZED_NAME_SEED = 1
ENGLISH_CORPORA = ("ami", "mfa", "earnings22", "librispeech", "librispeech-long")
WHISPER_MODEL_NAME = "openai/whisper-base"
# Too small for the terms of all recordings, so each recording gets its own glossary.
SMALL_GLOSSARY_SIZE = 10
# A word is rare if Whisper's tokenizer needs at least this many tokens for it.
MIN_RARE_WORD_TOKEN_COUNT = 3


class BiasingCase(NamedTuple):
    """A recording, its reference text, and the glossary terms that it contains."""

    audio: FloatArray
    text: str
    terms: list[str]


def synthesize_cases():
    """Return recordings with one pseudoword in each sentence template, in alternating voices."""
    all_names = generate_names(SYNTHESIZED_NAME_COUNT, SYNTHESIZED_NAME_SEED)
    cases = []
    for index, names in enumerate(batched(all_names, len(SENTENCE_TEMPLATES), strict=True)):
        voice = VOICES[index % len(VOICES)]
        sentences = [
            template.format(name) for template, name in zip(SENTENCE_TEMPLATES, names, strict=True)
        ]
        audio = concatenate_with_pauses(synthesize_speech(text, voice) for text in sentences)
        cases.append(BiasingCase(audio, " ".join(sentences), list(names)))
    return cases


def is_rare_word(whisper, word):
    if not word.isalpha():
        return False
    token_counts = [len(whisper.tokenize([f" {spelling}"])) for spelling in (word, word.title())]
    return min(token_counts) >= MIN_RARE_WORD_TOKEN_COUNT


def load_real_speech_cases(manifest_path):
    """Return the English clips, with their rare words as terms. All models get the same terms."""
    whisper = create_model_provider().loader.load_recognizer(WHISPER_MODEL_NAME)
    cases = []
    for clip in read_clips(manifest_path, *ENGLISH_CORPORA):
        words = split_scoring_units(clip.text)
        terms = {word.title() for word in words if is_rare_word(whisper, word)}
        cases.append(BiasingCase(clip.audio, clip.text, sorted(terms)))
    return cases


def split_without_possessives(text):
    return split_scoring_units(text.replace("'s", ""))


def transcribe_recording(recognizer, audio, glossary=None):
    """Return the transcript of `audio`, from one pass over each of its chunks."""
    lexicon = None if glossary is None else get_lexicon((glossary,), "en")
    text = ""
    for chunk in split_at_pauses([encode_s16le(audio)]):
        request = TranscriptionRequest(audio=decode_s16le(chunk), language="en", lexicon=lexicon)
        (hypothesis,) = recognizer.transcribe([request])
        text += "".join(word.text for word in hypothesis.words)
    return text


def count_biasing_effects(recognizer, cases, baseline_texts, glossaries):
    """Compare each case's transcript under its glossary with its transcript in `baseline_texts`."""
    counts = Counter()
    for case, baseline_text, glossary in zip(cases, baseline_texts, glossaries, strict=True):
        glossary_words = {normalize_word(row[0]) for row in glossary.terms}
        biased_text = transcribe_recording(recognizer, case.audio, glossary)
        biased_words = set(split_without_possessives(biased_text))
        baseline_words = split_without_possessives(baseline_text)
        reference_words = split_without_possessives(case.text)
        spoken_terms = {normalize_word(term) for term in case.terms}
        recognized_terms = biased_words & glossary_words
        missed_terms = spoken_terms.difference(baseline_words)
        inserted_terms = recognized_terms.difference(reference_words, baseline_words)
        counts["missed_without_glossary"] += len(missed_terms)
        counts["corrected"] += len(missed_terms & biased_words)
        counts["falsely_inserted"] += len(inserted_terms)
        counts["word_count"] += len(baseline_words)
        counts["word_errors_without_glossary"] += count_word_errors(baseline_text, case.text)
        counts["word_errors"] += count_word_errors(biased_text, case.text)
    return counts


def build_glossaries(cases, term_count):
    """Return a glossary of `term_count` terms for each of `cases`."""
    row_lists = [[[term, ""] for term in case.terms] for case in cases]
    if term_count == SMALL_GLOSSARY_SIZE:
        return [build_padded_glossary(rows, term_count) for rows in row_lists]
    return [build_padded_glossary(list(chain.from_iterable(row_lists)), term_count)] * len(cases)


def compare_glossary_sizes(recognizer, case_group_name, cases):
    """Record the biasing effects on `cases` of a small, a typical and a large glossary."""
    baseline_texts = [transcribe_recording(recognizer, case.audio) for case in cases]
    for term_count in (SMALL_GLOSSARY_SIZE, TYPICAL_GLOSSARY_SIZE, LARGE_GLOSSARY_SIZE):
        glossaries = build_glossaries(cases, term_count)
        counts = count_biasing_effects(recognizer, cases, baseline_texts, glossaries)
        record_result(f"glossary_biasing:{recognizer.name}:{case_group_name}:{term_count}", counts)


def measure_accuracy(manifest_path, model_name):
    recognizer = create_model_provider().loader.load_recognizer(model_name)
    if not recognizer.capabilities.biases_terms:
        raise click.UsageError(f"{model_name} does not apply glossary terms: use another --model")
    compare_glossary_sizes(recognizer, "synthesized", synthesize_cases())
    compare_glossary_sizes(recognizer, "real", load_real_speech_cases(manifest_path))


def measure_asr_cpu_time_s(model_provider, audio, glossary):
    """Return the CPU time of the live passes: the only part of the latency that a glossary adds."""
    driver = start_asr_stage(model_provider, load_level=0, glossary=glossary)
    initial_cpu_time_s = time.thread_time()
    driver.play(make_audio_frames(audio))
    return round(time.thread_time() - initial_cpu_time_s, 2)


def measure_cost(manifest_path, model_name):
    clips = read_clips(manifest_path, "earnings22", "mfa")
    audio = concatenate_with_pauses(clip.audio for clip in clips)
    model_provider = create_model_provider(asr_model=model_name)
    glossary = build_padded_glossary([])
    metrics = {
        "without_glossary_s": measure_asr_cpu_time_s(model_provider, audio, None),
        "with_glossary_s": measure_asr_cpu_time_s(model_provider, audio, glossary),
    }
    record_result(f"glossary_biasing:{model_name}:cost", metrics)


@click.command(help=__doc__)
@manifest_argument
@create_parts_argument({"accuracy": measure_accuracy, "cost": measure_cost})
@click.option(
    "--model", "model_name", default=WHISPER_MODEL_NAME, show_default=True, help="The recognizer."
)
def main(manifest_path, parts, model_name):
    for measure_part in parts:
        measure_part(manifest_path, model_name)


if __name__ == "__main__":
    main()
