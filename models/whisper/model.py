"""Whisper inference over a growing audio window, with prefix caching and speculative decoding."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import override

import numpy as np
from tokenizers import Tokenizer

from surtitle.models.aligners.base import AlignedWord
from surtitle.models.arrays import FloatArray
from surtitle.models.config import TOKENIZER_JSON_FILENAME, ModelConfig
from surtitle.models.errors import ModelError
from surtitle.models.recognition.base import Capabilities, Recognizer
from surtitle.models.recognition.requests import (
    Hypothesis,
    LanguageDetectionRequest,
    TranscriptionRequest,
)
from surtitle.models.runtime.base import (
    DecoderRequest,
    DecodingGenerator,
    DecodingTask,
    EncoderInput,
    Runtime,
    run_decoding_tasks,
)
from surtitle.models.whisper.alignment import align_with_whisper
from surtitle.models.whisper.feature_extractor import (
    FRAME_MS,
    FRAME_SAMPLES,
    PADDING_STRIDE,
    build_frame_layout,
    compute_log_mel,
    count_sparse_frames,
)
from surtitle.models.whisper.mandarin import convert_to_decoder_form
from surtitle.models.whisper.request_decoder import NO_SPEECH_PROBE_INDEX, RequestDecoder
from surtitle.models.whisper.window_cache import WindowCache

# A complete utterance that ends in a repetition loop is decoded again with this denser padding.
RETRY_PADDING_STRIDE = 3
# A frame is read from the KV cache once it has been encoded with this many frames after it.
LOOKAHEAD_FRAMES = 50
FINAL_PASS_LOOKAHEAD_FRAMES = 100
MIN_FRAMES_FOR_CACHING = 100

# The language codes that Whisper spells differently.
WHISPER_LANGUAGE_CODES = {"zh-TW": "zh", "jv": "jw", "fil": "tl", "nb": "no"}
FIRST_LANGUAGE_PROBE_INDEX = NO_SPEECH_PROBE_INDEX + 1
TOKENIZER_CACHE_SIZE = 8192


def get_probe_token_ids(config: ModelConfig) -> list[int]:
    """Return the no-speech token, followed by the language tokens."""
    # The no-speech token's name differs between Whisper versions, but its offset does not.
    no_speech_token_id = config.token_ids["<|notimestamps|>"] - 1
    return [no_speech_token_id, *config.language_token_ids.values()]


def _get_whisper_code(language: str) -> str:
    return WHISPER_LANGUAGE_CODES.get(language, language)


class Whisper(Recognizer):
    """A Whisper model."""

    def __init__(
        self, name: str, model_directory: Path, config: ModelConfig, runtime: Runtime
    ) -> None:
        """`runtime` must have been created with `get_probe_token_ids(config)`."""
        self.name = name
        self.config = config
        self.runtime = runtime
        self._tokenizer = Tokenizer.from_file(str(model_directory / TOKENIZER_JSON_FILENAME))
        self._tokenize_word = lru_cache(TOKENIZER_CACHE_SIZE)(self._tokenize_text)
        self._mel_filters = np.array(config.mel_filters, np.float32)
        language_codes = list(config.language_token_ids)
        self._probe_indices = {
            code: index for index, code in enumerate(language_codes, FIRST_LANGUAGE_PROBE_INDEX)
        }
        self._is_multilingual = bool(language_codes)
        if self._is_multilingual:
            # Whisper's code for Javanese is not the ISO 639-1 code.
            languages = ["jv" if code == "jw" else code for code in language_codes]
        else:
            languages = ["en"]
        self.capabilities = Capabilities(
            languages=languages,
            max_batch_size=runtime.max_batch_size,
            biases_terms=True,
            translates_to_english=self._is_multilingual,
            detects_language=self._is_multilingual,
            aligns_words=True,
            imitates_context=True,
        )

    @override
    def supports_language(self, language: str) -> bool:
        if not self._is_multilingual:
            return language == "en"
        return _get_whisper_code(language) in self.config.language_token_ids

    @override
    def detect_language(
        self, requests: Sequence[LanguageDetectionRequest]
    ) -> list[dict[str, float]]:
        tasks = []
        for request in requests:
            encoder_input = self.build_encoder_input(request.audio, WindowCache())
            tasks.append(DecodingTask(encoder_input, self._score_languages(request.languages)))
        return run_decoding_tasks(self.runtime, tasks)

    @override
    def transcribe(self, requests: Sequence[TranscriptionRequest]) -> list[Hypothesis]:
        tasks = [self._create_task(request, PADDING_STRIDE) for request in requests]
        hypotheses = run_decoding_tasks(self.runtime, tasks)
        for index, request in enumerate(requests):
            if hypotheses[index].has_repetition_loop and request.is_complete:
                hypotheses[index] = self._transcribe_with_denser_padding(request)
        return hypotheses

    @override
    def align_words(
        self, audio: FloatArray, words: Sequence[str], language: str
    ) -> list[AlignedWord]:
        return align_with_whisper(self, audio, words, language)

    def tokenize(self, words: Sequence[str]) -> list[int]:
        """Return the concatenated token IDs of `words`, each tokenized separately."""
        token_ids = []
        for word in words:
            token_ids += self._tokenize_word(word)
        return token_ids

    def build_encoder_input(
        self,
        audio: FloatArray,
        window_cache: WindowCache,
        cached_frame_count: int = 0,
        padding_stride: int = PADDING_STRIDE,
    ) -> EncoderInput:
        """Return the input for `audio` after `cached_frame_count`, and update `window_cache`."""
        spectrogram = compute_log_mel(
            audio, cached_frame_count, self._mel_filters, window_cache.peak_log_power
        )
        window_cache.peak_log_power = spectrogram.peak_log_power
        window_cache.encoded_frame_count = len(audio) // FRAME_SAMPLES
        layout = build_frame_layout(window_cache.encoded_frame_count, padding_stride)
        kv_cache = window_cache.kv_cache
        if cached_frame_count > 0:
            kv_cache.frame_count = count_sparse_frames(padding_stride) + cached_frame_count
        else:
            kv_cache.frame_count = 0
        return EncoderInput(
            inputs=spectrogram.features,
            positions=layout.positions[kv_cache.frame_count :],
            attention_bias=layout.attention_bias,
            cache_state=kv_cache,
        )

    def build_decoder_prefix(self, request: TranscriptionRequest) -> list[int]:
        """Return the start-of-transcript sequence, followed by the tokens of the forced words."""
        if not self.supports_language(request.language):
            raise ModelError(f"{self.name} does not support the language {request.language}")
        config = self.config
        prefix = [config.start_token_id]
        if self._is_multilingual:
            task_token = "<|translate|>" if request.translate_to_english else "<|transcribe|>"
            prefix.append(config.language_token_ids[_get_whisper_code(request.language)])
            prefix.append(config.token_ids[task_token])
        prefix.append(config.token_ids["<|notimestamps|>"])
        forced_texts = [word.text for word in request.forced_words]
        forced_ids = self.tokenize(convert_to_decoder_form(request, forced_texts))
        # One third of the decoder's positions is reserved for new tokens.
        max_forced_count = config.max_positions - config.max_positions // 3
        return prefix + forced_ids[-max_forced_count:]

    def _tokenize_text(self, text: str) -> list[int]:
        """Return the token IDs of `text`, without any special tokens that it spells out."""
        token_ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        return [token_id for token_id in token_ids if token_id < self.config.end_token_id]

    def _score_languages(self, languages: Sequence[str]) -> DecodingGenerator[dict[str, float]]:
        """Return the softmax of the first token's logits, restricted to `languages`."""
        (output,) = yield DecoderRequest([self.config.start_token_id], scored_count=1)
        probe_indices = [self._probe_indices[_get_whisper_code(language)] for language in languages]
        logprobs = output.probe_logprobs[probe_indices]
        weights = np.exp(logprobs - logprobs.max())
        probabilities = weights / weights.sum()
        return dict(zip(languages, probabilities.tolist(), strict=True))

    def _transcribe_with_denser_padding(self, request: TranscriptionRequest) -> Hypothesis:
        """Decode `request` again from an empty cache, with `RETRY_PADDING_STRIDE`."""
        # Cached frames are valid for one padding stride only, so invalidate them before and after.
        window_cache = self._get_window_cache(request)
        window_cache.encoded_frame_count = 0
        task = self._create_task(request, RETRY_PADDING_STRIDE)
        (hypothesis,) = run_decoding_tasks(self.runtime, [task])
        window_cache.encoded_frame_count = 0
        return hypothesis

    def _get_window_cache(self, request: TranscriptionRequest) -> WindowCache:
        """Return the stream's state, which is reset if the start of the window has moved."""
        window_cache = request.cache.get_or_create(self.name, WindowCache)
        if window_cache.window_start_ms != request.window_start_ms:
            window_cache = WindowCache(request.window_start_ms)
            request.cache.state = window_cache
        return window_cache

    def _create_task(
        self, request: TranscriptionRequest, padding_stride: int
    ) -> DecodingTask[Hypothesis]:
        """Invalidate the stale part of the request's KV cache, and return its decoding task."""
        window_cache = self._get_window_cache(request)
        decoder = RequestDecoder(
            self.config,
            self.tokenize,
            request,
            window_cache,
            unprompted_prefix=self.build_decoder_prefix(request),
            sparse_frame_count=count_sparse_frames(padding_stride),
        )
        cached_frame_count = self._count_reusable_frames(request)
        cached_token_count = self._count_reusable_tokens(request, decoder, cached_frame_count)
        window_cache.kv_cache.token_ids = window_cache.kv_cache.token_ids[:cached_token_count]
        encoder_input = self.build_encoder_input(
            request.audio, window_cache, cached_frame_count, padding_stride
        )
        return DecodingTask(encoder_input, decoder.decode_hypothesis())

    def _count_reusable_frames(self, request: TranscriptionRequest) -> int:
        """Return how many audio frames the previous pass encoded with enough lookahead."""
        encoded_frame_count = self._get_window_cache(request).encoded_frame_count
        if not self.runtime.supports_prefix_caching or encoded_frame_count < MIN_FRAMES_FOR_CACHING:
            return 0
        lookahead_frames = FINAL_PASS_LOOKAHEAD_FRAMES if request.is_complete else LOOKAHEAD_FRAMES
        return max(0, encoded_frame_count - lookahead_frames)

    def _count_reusable_tokens(
        self, request: TranscriptionRequest, decoder: RequestDecoder, cached_frame_count: int
    ) -> int:
        """Return how many tokens of the prefix of `decoder` keep their cached keys and values.

        The words in the re-encoded frames are recomputed, and so is the token that predicts them.
        """
        if cached_frame_count == 0:
            return 0
        cached_until_ms = cached_frame_count * FRAME_MS
        stale_words = [word.text for word in request.forced_words if word.end_ms > cached_until_ms]
        stale_token_count = len(decoder.tokenize_words(stale_words))
        return len(decoder.prefix) - stale_token_count - 1
