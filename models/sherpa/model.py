"""The `Recognizer` for sherpa-onnx streaming transducers. It runs on the calling thread.

Each speech segment has its own sherpa-onnx stream, which receives every sample once. Times and
sample indices in the cached state count from the start of the `StreamCache`, not of the window.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import override

import numpy as np
import sherpa_onnx

from surtitle.audio.pcm import SAMPLE_RATE, SAMPLES_PER_MS
from surtitle.models.errors import ModelError, summarize_error
from surtitle.models.recognition.base import Capabilities, Recognizer
from surtitle.models.recognition.forced_prefix import drop_forced_words
from surtitle.models.recognition.requests import Hypothesis, TimedWord, TranscriptionRequest
from surtitle.models.sherpa.encoder_metadata import EncoderMetadata, read_encoder_metadata
from surtitle.models.sherpa.files import TransducerFiles, resolve_transducer_files
from surtitle.models.sherpa.hotwords import HotwordFormatter
from surtitle.models.sherpa.vocabulary import FREQUENT_TOKENS_BY_LANGUAGE, Vocabulary
from surtitle.models.sherpa.words import (
    TimedToken,
    apply_sentence_case,
    build_words,
    normalize_word_scripts,
)

MAX_BATCH_SIZE = 8
BEAM_SIZE = 4
# The log probability bonus for each token of a glossary term.
HOTWORD_TOKEN_BONUS = 1.5
# A token is emitted up to this long after its speech. The tail padding exceeds the encoder's input
# by this much, which gives X-ASR the 1 s that its authors use.
MAX_EMISSION_DELAY_MS = 400
# A stream's result grows with its audio, so a stream is replaced once this much is committed.
MAX_STREAM_DURATION_MS = 120_000
# A stream that starts inside a segment decodes this much committed audio again, as left context.
RESTART_CONTEXT_MS = 2000


@dataclass
class _StreamState:
    """The state of one `StreamCache`."""

    stream: sherpa_onnx.OnlineStream | None = None
    """None between two segments."""
    start_ms: int = 0
    """The time of the first sample in `stream`."""
    end_sample_index: int = 0
    """The end of the audio that any stream has received."""
    flushed_words: list[TimedWord] = field(default_factory=list)
    """The words of the complete segments that are still in the window."""


class SherpaRecognizer(Recognizer):
    """A streaming transducer. A hypothesis omits the audio that does not fill a chunk yet."""

    def __init__(self, name: str, files: TransducerFiles) -> None:
        self.name = name
        vocabulary = Vocabulary.read(files.tokens)
        languages = vocabulary.infer_languages()
        if not languages:
            known_languages = ", ".join(FREQUENT_TOKENS_BY_LANGUAGE)
            raise ModelError(f"{files.tokens} has the tokens of none of: {known_languages}")
        metadata = read_encoder_metadata(files.encoder)
        self.capabilities = Capabilities(
            languages=languages,
            max_batch_size=MAX_BATCH_SIZE if metadata.supports_batching else 1,
            biases_terms=True,
        )
        self._has_mixed_case = vocabulary.has_lowercase and vocabulary.has_uppercase
        self._hotword_formatter = HotwordFormatter(vocabulary)
        padding_ms = metadata.input_duration_ms + MAX_EMISSION_DELAY_MS
        self._tail_padding = np.zeros(padding_ms * SAMPLES_PER_MS, np.float32)
        self._engine = _create_engine(files, metadata, self._hotword_formatter)

    @override
    def transcribe(self, requests: Sequence[TranscriptionRequest]) -> list[Hypothesis]:
        states = [request.cache.get_or_create(self.name, _StreamState) for request in requests]
        for request, state in zip(requests, states, strict=True):
            self._feed_audio(request, state)
        self._decode_ready_chunks([state.stream for state in states if state.stream is not None])
        return [
            self._collect_hypothesis(request, state)
            for request, state in zip(requests, states, strict=True)
        ]

    def _feed_audio(self, request: TranscriptionRequest, state: _StreamState) -> None:
        """Pass the new samples of `request` to the stream, and pad the end of a segment."""
        window_start_index = request.window_start_ms * SAMPLES_PER_MS
        context_start_ms = request.window_start_ms + max(
            0, request.new_words_from_ms - RESTART_CONTEXT_MS
        )
        context_start_index = context_start_ms * SAMPLES_PER_MS
        has_gap = state.end_sample_index < context_start_index
        is_too_long = context_start_ms - state.start_ms > MAX_STREAM_DURATION_MS
        if has_gap or (state.stream is not None and is_too_long):
            state.stream = None
            state.end_sample_index = context_start_index

        samples = request.audio[state.end_sample_index - window_start_index :]
        if state.stream is None:
            if len(samples) == 0:
                return
            hotwords = self._hotword_formatter.format_lexicon(request.lexicon)
            state.stream = self._engine.create_stream(hotwords)
            state.start_ms = state.end_sample_index // SAMPLES_PER_MS
        state.stream.accept_waveform(SAMPLE_RATE, samples)
        state.end_sample_index += len(samples)
        if request.is_complete:
            state.stream.accept_waveform(SAMPLE_RATE, self._tail_padding)
            state.stream.input_finished()

    def _decode_ready_chunks(self, streams: Sequence[sherpa_onnx.OnlineStream]) -> None:
        while streams := [stream for stream in streams if self._engine.is_ready(stream)]:
            for batch in batched(streams, self.capabilities.max_batch_size, strict=False):
                self._engine.decode_streams(list(batch))

    def _collect_hypothesis(self, request: TranscriptionRequest, state: _StreamState) -> Hypothesis:
        """Return the new words in window time, and release the stream of a complete segment."""
        window_start_ms = request.window_start_ms
        words = [*state.flushed_words, *self._read_words(state, request.language)]
        words = [word for word in words if word.end_ms > window_start_ms]
        if request.is_complete:
            state.flushed_words = words
            state.stream = None
        window_words = [
            word._replace(
                start_ms=word.start_ms - window_start_ms, end_ms=word.end_ms - window_start_ms
            )
            for word in words
        ]
        return Hypothesis(drop_forced_words(window_words, request))

    def _read_words(self, state: _StreamState, language: str) -> list[TimedWord]:
        """Return all words of the open stream's best hypothesis."""
        if state.stream is None:
            return []
        result = self._engine.get_result_all(state.stream)
        tokens = [
            TimedToken(text, state.start_ms + round(time_s * 1000), logprob)
            for text, time_s, logprob in zip(
                result.tokens, result.timestamps, result.ys_probs, strict=True
            )
        ]
        words = build_words(tokens, state.end_sample_index // SAMPLES_PER_MS)
        if not self._has_mixed_case:
            words = apply_sentence_case(words, language)
        return normalize_word_scripts(words, language)


def load_sherpa_recognizer(name: str) -> Recognizer:
    """Load the model `name`, after downloading it if necessary."""
    return SherpaRecognizer(name, resolve_transducer_files(name))


def _create_engine(
    files: TransducerFiles, metadata: EncoderMetadata, hotword_formatter: HotwordFormatter
) -> sherpa_onnx.OnlineRecognizer:
    with tempfile.TemporaryDirectory() as temporary_directory:
        token_scores_path = Path(temporary_directory) / "bpe.vocab"
        hotword_formatter.write_token_scores(token_scores_path)
        try:
            return sherpa_onnx.OnlineRecognizer.from_transducer(
                tokens=str(files.tokens),
                encoder=str(files.encoder),
                decoder=str(files.decoder),
                joiner=str(files.joiner),
                model_type=metadata.model_type,
                num_threads=1,
                sample_rate=SAMPLE_RATE,
                feature_dim=metadata.feature_size,
                # Greedy search does not support hotwords.
                decoding_method="modified_beam_search",
                max_active_paths=BEAM_SIZE,
                hotwords_score=HOTWORD_TOKEN_BONUS,
                modeling_unit=hotword_formatter.modeling_unit,
                bpe_vocab=str(token_scores_path),
                # The default of 2 flattens the reported probabilities.
                temperature_scale=1.0,
            )
        except (RuntimeError, ValueError) as error:
            directory = files.encoder.parent
            raise ModelError(f"cannot load {directory}: {summarize_error(error)}") from None
