"""The decoding algorithm of one Whisper pass: from a request's prefix to its hypothesis."""

import math
from collections.abc import Sequence

from surtitle.models.config import ModelConfig
from surtitle.models.recognition.contextual_biasing import (
    Tokenize,
    apply_glossary_bias,
    count_eligible_words,
)
from surtitle.models.recognition.requests import Hypothesis, TimedWord, TranscriptionRequest
from surtitle.models.runtime.base import DecoderRequest, DecodingGenerator
from surtitle.models.speculative_decoding import DecodingStep, GenerationResult, generate_tokens
from surtitle.models.whisper.feature_extractor import FRAME_MS, FRAME_SAMPLES
from surtitle.models.whisper.homophones import correct_homophones
from surtitle.models.whisper.mandarin import (
    DECODER_LANGUAGE,
    STYLE_PROMPT,
    convert_timed_words,
    convert_to_decoder_form,
    is_mandarin_output,
)
from surtitle.models.whisper.repetition import remove_repetition_loops
from surtitle.models.whisper.rescoring import rescore_alternatives
from surtitle.models.whisper.token_selector import TokenSelector
from surtitle.models.whisper.window_cache import WindowCache
from surtitle.models.whisper.word_timestamps import build_timed_words
from surtitle.text.words import is_punctuation

# In incomplete audio, a token is rescored only if this many frames follow its attention peak.
RESCORING_LOOKAHEAD_FRAMES = 20
NO_SPEECH_PROBE_INDEX = 0


class RequestDecoder:
    """Decodes one request. Its generators yield the decoder's forward passes."""

    def __init__(
        self,
        config: ModelConfig,
        tokenize: Tokenize,
        request: TranscriptionRequest,
        window_cache: WindowCache,
        unprompted_prefix: list[int],
        sparse_frame_count: int,
    ) -> None:
        self._config = config
        self._tokenize = tokenize
        self._request = request
        self._window_cache = window_cache
        self._is_mandarin = is_mandarin_output(request)
        self._unprompted_prefix = unprompted_prefix
        self.prefix = [*self._build_prompt(), *unprompted_prefix]
        """The tokens before the first generated one."""
        self._frame_count = max(1, len(request.audio) // FRAME_SAMPLES)
        self._start_frame = min(request.new_words_from_ms // FRAME_MS, self._frame_count - 1)
        self._audio_columns = range(
            sparse_frame_count + self._start_frame, sparse_frame_count + self._frame_count
        )

    def tokenize_words(self, words: Sequence[str]) -> list[int]:
        """Return the token IDs of `words`, which are in the orthography of the output."""
        return list(self._tokenize(convert_to_decoder_form(self._request, words)))

    def decode_hypothesis(self) -> DecodingGenerator[Hypothesis]:
        """Generate tokens, rescore them, group them into timed words, and correct the words."""
        request = self._request
        no_speech_prob = 0.0
        first_output = None
        if not request.forced_words:
            start_ids = self._unprompted_prefix if self._is_mandarin else self.prefix[:1]
            outputs = yield DecoderRequest(start_ids, scored_count=len(start_ids))
            no_speech_prob = math.exp(outputs[0].probe_logprobs[NO_SPEECH_PROBE_INDEX])
            if self._is_mandarin:
                # After a prompt, Whisper may skip the first sentences as already transcribed.
                first_output = outputs[-1]

        selector = TokenSelector(
            self._config,
            forced_words=[word.text for word in request.forced_words],
            audio_columns=self._audio_columns,
            trailing_silence_frames=self._frame_count - request.voiced_until_ms // FRAME_MS,
            is_complete=request.is_complete,
            has_punctuated_prompt=self._is_mandarin,
        )
        draft = self.tokenize_words(request.draft_words)
        generation = yield from generate_tokens(
            self.prefix, draft, selector.select_token, self._config.max_positions, first_output
        )
        selector.loop_detector.remove_looped_steps(generation.steps)
        yield from rescore_alternatives(
            self._config, self.prefix, generation.steps, self._has_enough_context
        )
        words = yield from self._correct_words(self._build_words(generation))
        return Hypothesis(
            words=words,
            no_speech_prob=no_speech_prob,
            has_repetition_loop=selector.loop_detector.is_looping,
            drafted_count=len(draft),
            accepted_count=generation.accepted_count,
        )

    def _build_prompt(self) -> list[int]:
        """Return the tokens that precede the start-of-transcript sequence, if any."""
        if not self._is_mandarin:
            return []
        return [self._config.token_ids["<|startofprev|>"], *self._tokenize([STYLE_PROMPT])]

    def _has_enough_context(self, step: DecodingStep) -> bool:
        """Return whether enough audio follows the token of `step` to rescore it."""
        if self._request.is_complete:
            return True
        columns = self._audio_columns
        peak_frame = int(step.output.cross_attention[columns.start : columns.stop].argmax())
        return peak_frame < len(columns) - RESCORING_LOOKAHEAD_FRAMES

    def _build_words(self, generation: GenerationResult) -> list[TimedWord]:
        if self._is_mandarin:
            language = DECODER_LANGUAGE
        elif self._request.translate_to_english:
            language = "en"
        else:
            language = self._request.language
        start_ms = self._start_frame * FRAME_MS
        return build_timed_words(self._config, generation, self._audio_columns, start_ms, language)

    def _correct_words(self, words: list[TimedWord]) -> DecodingGenerator[list[TimedWord]]:
        """Correct Mandarin, remove the repetition loops, and apply the glossary."""
        request = self._request
        if self._is_mandarin:
            words = yield from self._correct_mandarin(words)
        words = remove_repetition_loops(request.forced_words, words)
        if request.lexicon is not None:
            words = yield from apply_glossary_bias(
                request.lexicon,
                words,
                count_eligible_words(words, self._request),
                score_words=self._score_words,
                tokenize=self.tokenize_words,
                margin_cache=self._window_cache.term_margins,
            )
        return words

    def _correct_mandarin(self, words: list[TimedWord]) -> DecodingGenerator[list[TimedWord]]:
        """Correct the homophones in `words`, and convert them to the request's script."""
        request = self._request
        context = convert_to_decoder_form(request, [word.text for word in request.forced_words])
        words = convert_timed_words(words, DECODER_LANGUAGE, context)
        words = yield from correct_homophones(
            "".join(context),
            words,
            count_eligible_words(words, self._request),
            score_words=self._score_words,
            margin_cache=self._window_cache.homophone_margins,
        )
        if request.language == DECODER_LANGUAGE:
            return words
        return convert_timed_words(words, request.language, context)

    def _score_words(
        self, preceding_words: Sequence[str], words: Sequence[str]
    ) -> DecodingGenerator[float]:
        """Return the log probability of `words` after the prefix and `preceding_words`.

        Punctuation tokens are excluded, as they are from a word's confidence.
        """
        context_ids = self.prefix + self.tokenize_words(preceding_words)
        token_ids = self.tokenize_words(words)
        if len(context_ids) + len(token_ids) > self._config.max_positions:
            return -math.inf
        outputs = yield DecoderRequest(context_ids + token_ids, scored_count=len(token_ids) + 1)
        logprobs = []
        for token_id, output in zip(token_ids, outputs[:-1], strict=True):
            if not is_punctuation(self._config.token_bytes[token_id]):
                logprobs.append(output.next_token_logprob)
        return sum(logprobs)
