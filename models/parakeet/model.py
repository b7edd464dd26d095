"""Streams Parakeet TDT, which was trained offline, with a cached encoder."""

from collections.abc import Sequence
from functools import cache, partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple, override

import numpy as np
from tokenizers import Tokenizer

from surtitle.models.config import TOKENIZER_JSON_FILENAME
from surtitle.models.errors import ModelError
from surtitle.models.parakeet.config import ParakeetConfig
from surtitle.models.parakeet.decoding import DecoderState, DecodingInput, create_initial_state
from surtitle.models.parakeet.features import MEL_FRAMES_PER_FRAME, FeatureStream
from surtitle.models.parakeet.layout import EncoderChunk
from surtitle.models.parakeet.onnx_runtime import OnnxParakeetRuntime
from surtitle.models.parakeet.runtime import ParakeetRuntime
from surtitle.models.parakeet.skip_recovery import decode_words
from surtitle.models.parakeet.stream import ParakeetStream
from surtitle.models.parakeet.term_scoring import BiasingInput, TermScorer
from surtitle.models.parakeet.vocabulary import build_token_mask, get_languages
from surtitle.models.parakeet.words import DecodedWord, abbreviate_english_titles
from surtitle.models.recognition.base import Capabilities, CommitThresholds, Recognizer
from surtitle.models.recognition.requests import Hypothesis, TranscriptionRequest

# A committed word's frames are not encoded again, so the delay is also their lookahead. The model
# guesses the end of a word that is still being spoken, with a moderate confidence.
COMMIT_THRESHOLDS = CommitThresholds(base_delay_ms=750, min_display_confidence=0.65)
# Leaves the predictor in the middle of a sentence. See `skip_recovery.py`.
MID_SENTENCE_TEXT = "And then,"


def load_parakeet(
    name: str, model_directory: Path, device: str, thread_count: int = 1
) -> Recognizer:
    """Load the converted model in `model_directory`. `thread_count` applies to the CPU."""
    config = ParakeetConfig.read(model_directory)
    tokenizer = Tokenizer.from_file(str(model_directory / TOKENIZER_JSON_FILENAME))
    if device == "cpu":
        runtime = OnnxParakeetRuntime(model_directory, config, thread_count)
        return Parakeet(name, config, tokenizer, runtime)
    # Imported lazily: a CPU server never loads torch.
    from surtitle.models.parakeet.cuda_runtime import CudaParakeetRuntime

    return Parakeet(name, config, tokenizer, CudaParakeetRuntime(config))


class _Pass(NamedTuple):
    """A request, with its stream and the frames to encode."""

    request: TranscriptionRequest
    stream: ParakeetStream
    chunk: EncoderChunk


class Parakeet(Recognizer):
    """A Parakeet TDT model."""

    def __init__(
        self, name: str, config: ParakeetConfig, tokenizer: Tokenizer, runtime: ParakeetRuntime
    ) -> None:
        self.name = name
        self.config = config
        self.runtime = runtime
        self.capabilities = Capabilities(
            languages=get_languages(config),
            max_batch_size=runtime.max_batch_size,
            biases_terms=True,
            commit_thresholds=COMMIT_THRESHOLDS,
        )
        self._mel_filters = np.array(config.mel_filters, np.float32)
        self._get_token_mask = cache(partial(build_token_mask, config))
        self._tokenizer = tokenizer
        self._term_scorer = TermScorer(config, tokenizer)
        self._mid_sentence_state = self._compute_state_after(MID_SENTENCE_TEXT)

    @override
    def transcribe(self, requests: Sequence[TranscriptionRequest]) -> list[Hypothesis]:
        hypotheses = []
        for batch in batched(requests, self.runtime.max_batch_size, strict=False):
            hypotheses += self._transcribe_batch(batch)
        return hypotheses

    def _transcribe_batch(self, requests: Sequence[TranscriptionRequest]) -> list[Hypothesis]:
        passes_by_index: dict[int, _Pass] = {}
        for index, request in enumerate(requests):
            if not self.supports_language(request.language):
                raise ModelError(f"{self.name} does not support the language {request.language}")
            stream = request.cache.get_or_create(self.name, partial(self._create_stream, request))
            chunk = stream.begin_pass(request)
            if chunk is not None:
                passes_by_index[index] = _Pass(request, stream, chunk)

        hypotheses = [Hypothesis([]) for _ in requests]
        if passes_by_index:
            word_lists = self._run_passes(list(passes_by_index.values()))
            for (index, pass_), words in zip(passes_by_index.items(), word_lists, strict=True):
                hypotheses[index] = Hypothesis(pass_.stream.end_pass(pass_.request, words))
        return hypotheses

    def _run_passes(self, passes: Sequence[_Pass]) -> list[list[DecodedWord]]:
        encoded = self.runtime.run_encoder([pass_.chunk for pass_ in passes])
        inputs = []
        for (request, stream, chunk), first_row in zip(
            passes, encoded.row_offsets[:-1].tolist(), strict=True
        ):
            decoding_input = DecodingInput(
                state=stream.decoder_state,
                end_frame=chunk.start_frame + chunk.frame_count,
                row_offset=first_row - chunk.start_frame,
                is_allowed_token=self._get_token_mask(request.language),
            )
            inputs.append(decoding_input)
        word_lists = decode_words(self.config, encoded, inputs, self._mid_sentence_state)
        biasing_inputs = [
            BiasingInput(pass_.request, decoding_input, words, pass_.stream.term_margins)
            for pass_, decoding_input, words in zip(passes, inputs, word_lists, strict=True)
        ]
        word_lists = self._term_scorer.substitute_terms(encoded, biasing_inputs)
        return [
            abbreviate_english_titles(words) if pass_.request.language == "en" else words
            for pass_, words in zip(passes, word_lists, strict=True)
        ]

    def _create_stream(self, request: TranscriptionRequest) -> ParakeetStream:
        return ParakeetStream(
            FeatureStream(self._mel_filters),
            self.runtime.create_cache(),
            create_initial_state(self.config),
            origin_ms=request.window_start_ms,
        )

    def _compute_state_after(self, text: str) -> DecoderState:
        """Return the decoder's state after the tokens of `text`, which depends on no audio."""
        features = np.zeros((MEL_FRAMES_PER_FRAME, self._mel_filters.shape[1]), np.float32)
        chunk = EncoderChunk(
            features, start_frame=0, frame_count=1, cache=self.runtime.create_cache()
        )
        encoded = self.runtime.run_encoder([chunk])
        state = create_initial_state(self.config)
        for token_id in self._tokenizer.encode(text, add_special_tokens=False).ids:
            token_ids = np.array([state.last_token_id])
            output = encoded.run_step(
                encoded.row_offsets[:1], token_ids, state.predictor_state[None], token_ids[None]
            )
            state = DecoderState(0, token_id, output.next_states[0])
        return state
