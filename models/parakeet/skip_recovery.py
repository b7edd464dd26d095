"""Recovers the sentences that Parakeet's decoder skips.

After the end of a sentence, the predictor sometimes emits only blanks until the start of a later
sentence, although the encoder's output contains the words in between. It does not skip in the
middle of a sentence, so each long run of blanks is decoded again from such a state.
"""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from surtitle.models.parakeet.config import ParakeetConfig
from surtitle.models.parakeet.decoding import DecoderState, DecodingInput, decode_greedy
from surtitle.models.parakeet.runtime import EncodedFrames
from surtitle.models.parakeet.words import DecodedWord, build_words
from surtitle.text.words import SENTENCE_END_PATTERN, capitalize_word, normalize_word

MIN_GAP_FRAMES = 10
# A forced start can invent words in silence, but only with a low confidence.
MIN_RECOVERED_WORD_COUNT = 2
MIN_RECOVERED_CONFIDENCE = 0.7
# The decoder can skip again after a recovered sentence.
MAX_ROUND_COUNT = 3


class _Gap(NamedTuple):
    """A run of blanks before the word at `word_index` of the input at `input_index`."""

    input_index: int
    word_index: int
    decoding_input: DecodingInput


def decode_words(
    config: ParakeetConfig,
    encoded: EncodedFrames,
    inputs: Sequence[DecodingInput],
    mid_sentence_state: DecoderState,
) -> list[list[DecodedWord]]:
    """Return the words of each input, including those that greedy decoding skips."""
    word_lists = _decode_once(config, encoded, inputs)
    changed_indices = set(range(len(inputs)))
    for _ in range(MAX_ROUND_COUNT):
        gaps = []
        for index in sorted(changed_indices):
            gaps += _find_gaps(index, inputs[index], word_lists[index], mid_sentence_state)
        gap_word_lists = _decode_once(config, encoded, [gap.decoding_input for gap in gaps])
        changed_indices.clear()
        # In reverse order, so that an insertion does not shift the remaining indices.
        for gap, gap_words in reversed(list(zip(gaps, gap_word_lists, strict=True))):
            words = word_lists[gap.input_index]
            follows_sentence = _is_sentence_start(config, inputs[gap.input_index], words, gap)
            recovered_words = _drop_duplicates(gap_words, words, gap.word_index)
            if _is_reliable(recovered_words):
                if follows_sentence:
                    recovered_words[0] = _capitalize(recovered_words[0])
                words[gap.word_index : gap.word_index] = recovered_words
                changed_indices.add(gap.input_index)
    return word_lists


def _decode_once(
    config: ParakeetConfig, encoded: EncodedFrames, inputs: Sequence[DecodingInput]
) -> list[list[DecodedWord]]:
    token_lists = decode_greedy(config, encoded, inputs)
    return [build_words(tokens, config.token_texts) for tokens in token_lists]


def _find_gaps(
    input_index: int,
    decoding_input: DecodingInput,
    words: Sequence[DecodedWord],
    mid_sentence_state: DecoderState,
) -> list[_Gap]:
    start_frames = [decoding_input.state.frame, *(word.next_state.frame for word in words)]
    end_frames = [*(word.start_frame for word in words), decoding_input.end_frame]
    gaps = []
    for index, (start_frame, end_frame) in enumerate(zip(start_frames, end_frames, strict=True)):
        if end_frame - start_frame >= MIN_GAP_FRAMES:
            state = mid_sentence_state._replace(frame=start_frame)
            gap_input = decoding_input._replace(state=state, end_frame=end_frame)
            gaps.append(_Gap(input_index, index, gap_input))
    return gaps


def _is_sentence_start(
    config: ParakeetConfig, decoding_input: DecodingInput, words: Sequence[DecodedWord], gap: _Gap
) -> bool:
    state = words[gap.word_index - 1].next_state if gap.word_index > 0 else decoding_input.state
    last_text = config.token_texts[state.last_token_id]
    return not last_text or SENTENCE_END_PATTERN.search(last_text) is not None


def _drop_duplicates(
    gap_words: list[DecodedWord], words: Sequence[DecodedWord], word_index: int
) -> list[DecodedWord]:
    """Return `gap_words` without a repetition of the word before or after the gap."""
    if gap_words and word_index > 0 and _is_same_word(gap_words[0], words[word_index - 1]):
        gap_words = gap_words[1:]
    if gap_words and word_index < len(words) and _is_same_word(gap_words[-1], words[word_index]):
        gap_words = gap_words[:-1]
    return gap_words


def _is_same_word(first: DecodedWord, second: DecodedWord) -> bool:
    return normalize_word(first.word.text) == normalize_word(second.word.text)


def _is_reliable(words: Sequence[DecodedWord]) -> bool:
    if len(words) < MIN_RECOVERED_WORD_COUNT:
        return False
    return median(word.word.confidence for word in words) >= MIN_RECOVERED_CONFIDENCE


def _capitalize(decoded_word: DecodedWord) -> DecodedWord:
    word = decoded_word.word
    return decoded_word._replace(word=word._replace(text=capitalize_word(word.text)))
