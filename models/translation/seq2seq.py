"""Incremental translation with an encoder-decoder model: T5, Marian or M2M-100."""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer

from surtitle.models.config import (
    SOURCE_SPM_FILENAME,
    TARGET_SPM_FILENAME,
    TOKENIZER_JSON_FILENAME,
    Architecture,
    ModelConfig,
)
from surtitle.models.runtime.base import (
    DecoderOutput,
    DecodingGenerator,
    DecodingTask,
    EncoderInput,
    KVCacheState,
    Runtime,
    run_decoding_tasks,
)
from surtitle.models.speculative_decoding import DecodingStep, generate_tokens
from surtitle.models.translation.base import TranslatedWord, TranslationInput, TranslationResult
from surtitle.text.languages import LanguagePair, get_base_language
from surtitle.text.scripts import normalize_script
from surtitle.text.words import group_tokens_into_words, is_word_start

MAX_SOURCE_TOKENS = 400
# Encoder positions that are reserved for the task prefix and the end token.
RESERVED_POSITIONS = 16
# An output longer than MAX_LENGTH_RATIO * source tokens + EXTRA_OUTPUT_TOKENS is a repetition loop.
MAX_LENGTH_RATIO = 3
EXTRA_OUTPUT_TOKENS = 12
SOURCE_TOKEN_CACHE_SIZE = 8192
# Marian models with several target languages name them in ISO 639-3.
MARIAN_TARGET_CODES = {
    "zh": "cmn_Hans",
    "zh-TW": "cmn_Hant",
    "ja": "jpn",
    "ko": "kor",
    "ar": "ara",
    "vi": "vie",
    "pt": "por",
}

type TextEncoder = Callable[[str], list[int]]


class _TokenizedWords(NamedTuple):
    """Source tokens and, for each token, the index of its word."""

    token_ids: list[int]
    word_indices: list[int]


class Seq2SeqPrompt(NamedTuple):
    """The model inputs for one sentence."""

    encoder_tokens: list[int]
    """The task prefix, the source tokens and the end token."""
    decoder_prefix: list[int]
    word_indices: list[int]
    """For each source token, the index of the source word that contains it."""

    @property
    def source_span(self) -> slice:
        """The position of the source tokens within `encoder_tokens`."""
        stop = len(self.encoder_tokens) - 1
        return slice(stop - len(self.word_indices), stop)


class _Tokenizers(NamedTuple):
    """The functions that tokenize text for the encoder and for the decoder."""

    source: TextEncoder
    target: TextEncoder


def _load_tokenizers(model_directory: Path, config: ModelConfig) -> _Tokenizers:
    if config.architecture is Architecture.T5:
        shared_tokenizer = _load_t5_tokenizer(model_directory / TOKENIZER_JSON_FILENAME)
        return _Tokenizers(source=shared_tokenizer, target=shared_tokenizer)
    unknown_token_id = config.token_ids["<unk>"]
    target_vocabulary = {
        token.decode().replace(" ", "▁"): token_id
        for token_id, token in enumerate(config.token_bytes)
    }
    return _Tokenizers(
        source=_load_sentencepiece(
            model_directory / SOURCE_SPM_FILENAME, config.token_ids, unknown_token_id
        ),
        target=_load_sentencepiece(
            model_directory / TARGET_SPM_FILENAME, target_vocabulary, unknown_token_id
        ),
    )


def _load_t5_tokenizer(path: Path) -> TextEncoder:
    tokenizer = Tokenizer.from_file(str(path))
    # Tokenize a literal "</s>" in the input as plain text.
    tokenizer.encode_special_tokens = True

    def encode_text(text: str) -> list[int]:
        return list(tokenizer.encode(text, add_special_tokens=False).ids)

    return encode_text


def _load_sentencepiece(
    path: Path, vocabulary: Mapping[str, int], unknown_token_id: int
) -> TextEncoder:
    """Return a tokenizer that splits text with the model at `path`, into ids of `vocabulary`."""
    processor = SentencePieceProcessor(str(path))

    def encode_text(text: str) -> list[int]:
        pieces = processor.encode(text, out_type=str)
        return [vocabulary.get(piece, unknown_token_id) for piece in pieces]

    return encode_text


class Seq2SeqTranslator:
    """A `TextTranslator` that continues a forced prefix and aligns words by cross-attention."""

    def __init__(
        self, name: str, model_directory: Path, config: ModelConfig, runtime: Runtime
    ) -> None:
        self.name = name
        self.config = config
        self.runtime = runtime
        self.max_batch_size = runtime.max_batch_size
        tokenizers = _load_tokenizers(model_directory, config)
        self._tokenize_source = lru_cache(SOURCE_TOKEN_CACHE_SIZE)(tokenizers.source)
        self._tokenize_target = tokenizers.target
        self._token_lengths = {token_id: len(token) for token, token_id in config.token_ids.items()}

    def supports_pair(self, source_language: str, target_language: str) -> bool:
        """Return whether the model declares the pair.

        A Marian model does not declare its source language, so any source is accepted.
        """
        config = self.config
        pair = LanguagePair(source_language, target_language)
        if config.architecture is Architecture.M2M_100:
            return all(language in config.language_token_ids for language in pair.to_base())
        if config.architecture is Architecture.T5:
            return not config.task_prefixes or pair.name in config.task_prefixes
        if not config.language_token_ids:
            return True
        return self._find_marian_target_token(target_language) is not None

    def translate(self, batch: Sequence[TranslationInput]) -> list[TranslationResult]:
        """Return one result for each sentence in `batch`."""
        tasks = [self.create_decoding_task(sentence) for sentence in batch]
        return run_decoding_tasks(self.runtime, tasks)

    def tokenize(self, text: str) -> list[int]:
        """Return the token ids of `text` in the decoder's vocabulary."""
        return self._tokenize_target(text)

    def build_prompt(self, sentence: TranslationInput) -> Seq2SeqPrompt:
        """Return the model inputs for `sentence`, with the architecture's language markers."""
        config = self.config
        pair = LanguagePair(sentence.source_language, sentence.target_language).to_base()
        task_prefix: list[int] = []
        decoder_prefix = [config.start_token_id]
        if config.architecture is Architecture.T5:
            task_prefix = self._tokenize_source(config.task_prefixes.get(pair.name, "").strip())
        elif config.architecture is Architecture.M2M_100:
            task_prefix = [config.language_token_ids[pair.source]]
            decoder_prefix.append(config.language_token_ids[pair.target])
        else:
            target_token_id = self._find_marian_target_token(sentence.target_language)
            if target_token_id is not None:
                task_prefix = [target_token_id]
        source_tokens, word_indices = self._tokenize_words(sentence.words)
        encoder_tokens = [*task_prefix, *source_tokens, config.end_token_id]
        return Seq2SeqPrompt(encoder_tokens, decoder_prefix, word_indices)

    def create_decoding_task(self, sentence: TranslationInput) -> DecodingTask[TranslationResult]:
        """Return the encoder input and the decoding generator for `sentence`."""
        prompt = self.build_prompt(sentence)
        token_count = len(prompt.encoder_tokens)
        encoder_input = EncoderInput(
            inputs=np.array(prompt.encoder_tokens, np.int64),
            positions=np.arange(token_count),
            attention_bias=np.zeros(token_count, np.float32),
            cache_state=KVCacheState(),
        )
        return DecodingTask(encoder_input, self._decode_sentence(sentence, prompt))

    def _find_marian_target_token(self, target_language: str) -> int | None:
        """Return the id of the `>>code<<` token for `target_language`, or None if there is none."""
        marian_code = MARIAN_TARGET_CODES.get(target_language, target_language)
        for code in (marian_code, get_base_language(target_language)):
            if code in self.config.language_token_ids:
                return self.config.language_token_ids[code]
        return None

    def _tokenize_words(self, words: Sequence[str]) -> _TokenizedWords:
        """Return the source token ids and, for each token, the index of its word.

        Words with no space between them, as in Chinese, are tokenized together. Each of their
        tokens is assigned to the word that contains its last character.
        """
        chunk_starts = [
            index for index, word in enumerate(words) if index == 0 or word[:1].isspace()
        ]
        token_ids: list[int] = []
        word_indices: list[int] = []
        for start, stop in pairwise([*chunk_starts, len(words)]):
            chunk_words = words[start:stop]
            chunk_token_ids = self._tokenize_source("".join(chunk_words).strip())
            token_lengths = [self._token_lengths.get(token_id, 1) for token_id in chunk_token_ids]
            word_ends = list(accumulate(map(len, chunk_words)))
            token_ends = list(accumulate(token_lengths))
            token_ids += chunk_token_ids
            for token_end in token_ends:
                # The tokenizer normalizes text, so token offsets are rescaled to word offsets.
                rescaled_token_end = token_end * word_ends[-1] / token_ends[-1]
                last_character_center = rescaled_token_end - 0.5
                word_indices.append(start + bisect_right(word_ends, last_character_center))
        max_token_count = min(MAX_SOURCE_TOKENS, self.config.max_positions - RESERVED_POSITIONS)
        return _TokenizedWords(token_ids[:max_token_count], word_indices[:max_token_count])

    def _decode_sentence(
        self, sentence: TranslationInput, prompt: Seq2SeqPrompt
    ) -> DecodingGenerator[TranslationResult]:
        """Decode greedily after the forced words, with the draft words as the speculative draft."""
        config = self.config
        last_forced_word = sentence.forced_words[-1] if sentence.forced_words else ""
        forced_text = "".join(sentence.forced_words)
        # Half of the decoder's positions are reserved for new tokens.
        max_forced_count = config.max_positions // 2
        forced_tokens = self.tokenize(forced_text.strip())[:max_forced_count]
        hypothesis_text = forced_text + "".join(sentence.draft_words)
        draft_tokens = self.tokenize(hypothesis_text.strip())[len(forced_tokens) :]
        max_output_tokens = MAX_LENGTH_RATIO * len(prompt.word_indices) + EXTRA_OUTPUT_TOKENS
        max_new_tokens = max_output_tokens - len(forced_tokens)

        def select_token(steps: list[DecodingStep], output: DecoderOutput) -> int | None:
            if len(steps) >= max_new_tokens:
                return None
            for token_id in output.top_token_ids:
                if token_id == config.end_token_id:
                    return None
                # The first new token must not extend a committed word, except with punctuation.
                piece = config.token_bytes[token_id].decode()
                if steps or is_word_start(last_forced_word, piece) or not piece[:1].isalnum():
                    return token_id
            return None

        prefix = [*prompt.decoder_prefix, *forced_tokens]
        generation = yield from generate_tokens(
            prefix, draft_tokens, select_token, config.max_positions
        )
        words = self._align_words(generation.steps, prompt, sentence.target_language)
        return TranslationResult(words, len(draft_tokens), generation.accepted_count)

    def _align_words(
        self, steps: Sequence[DecodingStep], prompt: Seq2SeqPrompt, target_language: str
    ) -> list[TranslatedWord]:
        """Group `steps` into words, each aligned to the source word it attends to most."""
        pieces = [self.config.token_bytes[step.token_id] for step in steps]
        source_span = prompt.source_span
        words = []
        for span in group_tokens_into_words(pieces):
            word_steps = steps[span.start_index : span.end_index]
            attention = np.sum([step.output.cross_attention for step in word_steps], axis=0)
            source_index = 0
            if prompt.word_indices:
                source_index = prompt.word_indices[int(attention[source_span].argmax())]
            confidence = math.exp(sum(step.logprob for step in word_steps))
            text = normalize_script(span.text, target_language)
            words.append(TranslatedWord(text, source_index, confidence))
        return words
