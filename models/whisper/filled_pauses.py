"""Detects the filled pauses that Whisper omitted from a transcript.

With a disfluent prompt and the transcript as its forced tokens, Whisper gives the probability of
a filled pause such as "uh" before each word.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from surtitle.models.aligners.base import AlignedWord
from surtitle.models.arrays import FloatArray
from surtitle.models.fillers.lexicon import HESITATIONS
from surtitle.models.runtime.base import DecoderOutput, DecoderRequest, DecodingGenerator
from surtitle.text.languages import get_base_language
from surtitle.text.words import UNSPACED_SCRIPT_PATTERN, normalize_word

if TYPE_CHECKING:
    from surtitle.models.whisper.model import Whisper

FILLED_PAUSE_THRESHOLD = 0.45
# Replaces a word without letters, so that every word has a token.
EMPTY_WORD_PLACEHOLDER = "-"


class DisfluentPrompt(NamedTuple):
    """A prompt that makes Whisper transcribe filled pauses, and the ones that it contains."""

    text: str
    filled_pauses: tuple[str, ...]


PROMPTS_BY_LANGUAGE = {
    "en": DisfluentPrompt(
        text=" um so uh we have uh the um results and uh i think um it is uh fine",
        filled_pauses=(" uh", " um"),
    ),
    "zh": DisfluentPrompt(
        text="嗯我觉得呃这个方案嗯还可以呃我们嗯再看一下呃结果",
        filled_pauses=("嗯", "呃"),
    ),
}


class VerbatimTranscript(NamedTuple):
    """A transcript with its filled pauses. The words have no spans yet."""

    words: list[AlignedWord]
    word_attention: list[FloatArray]
    """The cross-attention of each word and of the end token; empty if detection was skipped."""


def normalize_for_alignment(word: str) -> str:
    """Return `word` in lowercase without punctuation, after a space if its script uses spaces."""
    letters = "".join(
        character for character in word.lower() if character.isalnum() or character == "'"
    )
    if not letters:
        letters = EMPTY_WORD_PLACEHOLDER
    return letters if UNSPACED_SCRIPT_PATTERN.match(letters) else f" {letters}"


def insert_filled_pauses(
    model: Whisper, prefix: list[int], words: Sequence[str], language: str
) -> DecodingGenerator[VerbatimTranscript]:
    """Return `words` with the detected filled pauses. `prefix` is the start-of-transcript sequence.

    Detection is skipped if `language` has no prompt, or the tokens exceed the decoder's length.
    """
    verbatim_words = [AlignedWord(word, index, span=None) for index, word in enumerate(words)]
    prompt = PROMPTS_BY_LANGUAGE.get(get_base_language(language))
    if prompt is None:
        return VerbatimTranscript(verbatim_words, word_attention=[])
    token_ids_by_word = [model.tokenize([normalize_for_alignment(word)]) for word in words]
    forced_ids = list(chain.from_iterable(token_ids_by_word))
    prompt_ids = [model.config.token_ids["<|startofprev|>"], *model.tokenize([prompt.text])]
    token_ids = prompt_ids + prefix + forced_ids
    if len(token_ids) > model.config.max_positions:
        return VerbatimTranscript(verbatim_words, word_attention=[])

    outputs = yield DecoderRequest(token_ids, scored_count=len(forced_ids) + 1)
    # The index of the output that predicts each word's first token, and then the end token.
    word_offsets = [0, *accumulate(len(word_ids) for word_ids in token_ids_by_word)]
    token_attention = np.stack([output.cross_attention for output in outputs])
    token_ranges = pairwise([*word_offsets, len(outputs)])
    word_attention = [token_attention[start:end].max(axis=0) for start, end in token_ranges]

    pauses_by_token_id = {model.tokenize([pause])[0]: pause for pause in prompt.filled_pauses}
    # In reverse order, so that an insertion does not shift the remaining indices.
    for word_index in reversed(range(len(word_offsets))):
        adjacent_words = words[max(0, word_index - 1) : word_index + 1]
        if any(normalize_word(word) in HESITATIONS for word in adjacent_words):
            continue
        offset = word_offsets[word_index]
        next_token_id = forced_ids[offset] if offset < len(forced_ids) else None
        pause = _detect_filled_pause(outputs[offset], pauses_by_token_id, next_token_id)
        if pause is not None:
            verbatim_words.insert(word_index, AlignedWord(pause, word_index=None, span=None))
            word_attention.insert(word_index, token_attention.mean(axis=0))
    return VerbatimTranscript(verbatim_words, word_attention)


def _detect_filled_pause(
    output: DecoderOutput, pauses_by_token_id: dict[int, str], next_token_id: int | None
) -> str | None:
    """Return the most probable filled pause, if the total probability exceeds the threshold.

    `next_token_id` does not count, because it starts the transcript's next word.
    """
    probabilities = {}
    for token_id, logprob in zip(output.top_token_ids, output.top_logprobs, strict=True):
        if token_id in pauses_by_token_id and token_id != next_token_id:
            probabilities[token_id] = math.exp(logprob)
    if sum(probabilities.values()) > FILLED_PAUSE_THRESHOLD:
        # `top_token_ids` is in descending order of probability.
        best_token_id = next(iter(probabilities))
        return pauses_by_token_id[best_token_id]
    return None
