"""Whisper's forward pass on both runtimes, compared with transformers, and batched inference."""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
import torch
import transformers

from surtitle.audio.pcm import SAMPLE_RATE
from surtitle.models.recognition.requests import (
    LanguageDetectionRequest,
    StreamCache,
    TranscriptionRequest,
)
from surtitle.models.runtime.base import DecoderRequest, EncoderInput, KVCacheState
from surtitle.models.runtime.onnx import ENCODER_FILENAME, OnnxSession
from surtitle.models.weight_loader import load_checkpoint
from surtitle.models.whisper.feature_extractor import MAX_FRAMES, compute_log_mel
from surtitle.models.whisper.model import get_probe_token_ids
from surtitle.models.whisper.window_cache import WindowCache
from surtitle.text.words import split_into_words
from tests.support.forward_pass import (
    INT8_TOLERANCE,
    assert_batch_matches_individual_rows,
    assert_matches_logits,
    copy_with_cuda_runtime,
)
from tests.support.speech import synthesize_speech
from tests.support.texts import GREETING, STORY, WEATHER, assert_transcript_matches

FP32_TOLERANCE = 0.01
SPOKEN_TEXTS = [GREETING, STORY, WEATHER]
DRAFT_WORD_COUNT = 20
# Long enough for the next pass to read frames from the KV cache.
FIRST_PASS_SAMPLE_COUNT = 3 * SAMPLE_RATE
MIN_LANGUAGE_PROBABILITY = 0.9


class Reference(NamedTuple):
    """An input with all 30 s of padding, and the logits of transformers for its transcript."""

    encoder_input: EncoderInput
    token_ids: list[int]
    logits: torch.Tensor


def get_word_texts(hypothesis):
    return [word.text for word in hypothesis.words]


def emulate_unpadded_convolutions(hf_encoder, input_features):
    """Make the zero-padded convolutions of `hf_encoder` match `ConvolutionalFrontend`.

    That module computes frames beyond both ends of the audio in place of the padding.
    """
    conv1 = hf_encoder.conv1
    preceding_frame = torch.nn.functional.gelu(
        conv1.weight[..., 2] @ input_features[0, :, 0] + conv1.bias
    )

    def correct_edge_frames(conv2, _inputs, frames):
        frames[0, :, 0] += conv2.weight[..., 0] @ preceding_frame
        frames[0, :, -1] = frames[0, :, -2]

    hf_encoder.conv2.register_forward_hook(correct_edge_frames)


@pytest.fixture(scope="module")
def whisper(model_provider):
    return model_provider.loader.load_recognizer("openai/whisper-tiny")


@pytest.fixture(scope="module")
def cuda_whisper(whisper):
    return copy_with_cuda_runtime(whisper, get_probe_token_ids(whisper.config))


@pytest.fixture(scope="module")
def reference(whisper):
    audio = synthesize_speech(GREETING)
    prefix = whisper.build_decoder_prefix(TranscriptionRequest(audio=audio, language="en"))
    token_ids = prefix + whisper.tokenize(split_into_words(GREETING))

    feature_extractor = transformers.WhisperFeatureExtractor()
    features = feature_extractor(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt")
    hf_model = load_checkpoint(whisper.config.checkpoint_directory, torch.float32)
    with torch.no_grad():
        emulate_unpadded_convolutions(hf_model.model.encoder, features.input_features)
        output = hf_model(features.input_features, decoder_input_ids=torch.tensor([token_ids]))

    mel_filters = np.array(whisper.config.mel_filters, np.float32)
    encoder_input = EncoderInput(
        inputs=compute_log_mel(audio, 0, mel_filters, -np.inf).features,
        positions=np.arange(MAX_FRAMES),
        attention_bias=np.zeros(MAX_FRAMES, np.float32),
        cache_state=KVCacheState(),
    )
    return Reference(encoder_input, token_ids, output.logits[0])


@pytest.fixture(scope="module")
def transcription_requests():
    return [
        TranscriptionRequest(audio=synthesize_speech(text), language="en") for text in SPOKEN_TEXTS
    ]


@pytest.fixture(scope="module")
def individual_transcripts(cuda_whisper, transcription_requests):
    """The word texts of each request, transcribed in a batch of one."""
    hypotheses = [cuda_whisper.transcribe([request])[0] for request in transcription_requests]
    return [get_word_texts(hypothesis) for hypothesis in hypotheses]


def test_cuda_runtime_in_fp32_matches_transformers(cuda_whisper, reference):
    encoder_input, token_ids, logits = reference
    assert_matches_logits(cuda_whisper.runtime, encoder_input, token_ids, logits, FP32_TOLERANCE)


def test_onnx_runtime_in_int8_matches_transformers(whisper, reference):
    encoder_input, token_ids, logits = reference
    assert_matches_logits(whisper.runtime, encoder_input, token_ids, logits, INT8_TOLERANCE)


def test_onnx_runtime_with_batch_and_masked_frames_matches_fp32(whisper, cuda_whisper, reference):
    audio = synthesize_speech(GREETING)
    clips = [audio, audio[: 2 * SAMPLE_RATE], np.pad(audio, SAMPLE_RATE), np.tile(audio, 2)]
    inputs = [whisper.build_encoder_input(clip, WindowCache()) for clip in clips]
    assert_batch_matches_individual_rows(
        whisper.runtime, cuda_whisper.runtime, inputs, reference.token_ids
    )


def test_load_int8_matches_unsigned_weights_exactly(whisper, model_provider):
    directory = model_provider.loader.conversion_cache.get_directory(whisper.name, "cpu")
    unsigned_runtime = copy.copy(whisper.runtime)
    unsigned_runtime.encoder = OnnxSession(directory / ENCODER_FILENAME, use_unsigned_weights=True)
    audio = synthesize_speech(GREETING)
    request = DecoderRequest([whisper.config.start_token_id], scored_count=1)

    logprobs = []
    for runtime in (whisper.runtime, unsigned_runtime):
        encoder_input = whisper.build_encoder_input(audio, WindowCache())
        (output,) = runtime.run_encoder([encoder_input]).run_decoder({0: request})[0]
        logprobs.append(output.top_logprobs)

    assert logprobs[0] == logprobs[1]


def test_transcribe_on_onnx_runtime_with_reordered_cached_streams_returns_spoken_text(
    whisper, transcription_requests
):
    requests = [replace(request, cache=StreamCache()) for request in transcription_requests]
    first_requests = [
        replace(request, audio=request.audio[:FIRST_PASS_SAMPLE_COUNT], is_complete=False)
        for request in reversed(requests)
    ]
    whisper.transcribe(first_requests)

    hypotheses = whisper.transcribe(requests)

    assert all(request.cache.state.kv_cache.frame_count > 0 for request in requests)
    for hypothesis, spoken_text in zip(hypotheses, SPOKEN_TEXTS, strict=True):
        assert_transcript_matches("".join(get_word_texts(hypothesis)), spoken_text, max_errors=3)


def test_transcribe_on_cuda_runtime_returns_spoken_text(individual_transcripts):
    for word_texts, spoken_text in zip(individual_transcripts, SPOKEN_TEXTS, strict=True):
        assert_transcript_matches("".join(word_texts), spoken_text, max_errors=3)


def test_transcribe_with_batch_and_draft_matches_individual_results(
    cuda_whisper, transcription_requests, individual_transcripts
):
    batch = list(transcription_requests)
    batch[1] = replace(batch[1], draft_words=individual_transcripts[1][:DRAFT_WORD_COUNT])

    hypotheses = cuda_whisper.transcribe(batch)

    assert [get_word_texts(hypothesis) for hypothesis in hypotheses] == individual_transcripts


def test_detect_language_in_batch_identifies_english(cuda_whisper):
    requests = [
        LanguageDetectionRequest(synthesize_speech(text), ["en", "de", "zh"])
        for text in (GREETING, STORY)
    ]

    greeting_probabilities, _ = cuda_whisper.detect_language(requests)

    assert greeting_probabilities["en"] > MIN_LANGUAGE_PROBABILITY
