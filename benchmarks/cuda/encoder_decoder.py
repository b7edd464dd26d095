"""Checks and times Whisper or a translation model on CUDA, with random weights."""

import numpy as np
import torch
import transformers

from benchmarks.cuda.timing import measure_median_ms
from surtitle.audio.pcm import SAMPLE_RATE
from surtitle.models.loader import ModelLoader
from surtitle.models.runtime.base import DecoderRequest, EncoderInput, KVCacheState
from surtitle.models.runtime.cuda import CudaRuntime
from surtitle.models.speculative_decoding import SPECULATION_LENGTH
from surtitle.models.whisper.model import Whisper
from surtitle.models.whisper.window_cache import WindowCache

AUDIO_DURATION_S = 8
NOISE_AMPLITUDE = 0.1
SOURCE_TOKEN_COUNT = 24
PREFIX_TOKEN_COUNT = 24
# Random token IDs lie between the special tokens at both ends of the vocabulary.
MIN_TOKEN_ID = 10
MAX_TOKEN_ID = 20_000
TIMED_BATCH_SIZES = (1, 8, 32)
# Sizes repeat so that graphs are replayed after other batches have overwritten the buffers.
CHECKED_BATCH_SIZES = (3, 1, 4, 1)
# Tokens added by each decoder call: a prefill, then both graph shapes, each captured and replayed.
CHECKED_STEP_LENGTHS = (PREFIX_TOKEN_COUNT, 1, 1, SPECULATION_LENGTH, 1, 2)
LOGPROB_TOLERANCE = 0.25

random_generator = np.random.default_rng(0)


def save_random_checkpoint(model_name, directory):
    """Save a model with the architecture and the tokenizer of `model_name`, and seeded weights."""
    config = transformers.AutoConfig.from_pretrained(model_name)
    torch.manual_seed(0)
    if config.model_type == "whisper":
        model = transformers.AutoModelForSpeechSeq2Seq.from_config(config)
        model.generation_config = transformers.GenerationConfig.from_pretrained(model_name)
    else:
        model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    model.save_pretrained(directory)
    transformers.AutoTokenizer.from_pretrained(model_name).save_pretrained(directory)


def make_token_ids(token_count):
    return random_generator.integers(MIN_TOKEN_ID, MAX_TOKEN_ID, token_count).tolist()


def make_encoder_input(model, length_fraction=1.0):
    """Return noise for Whisper, or random tokens for a translator."""
    if isinstance(model, Whisper):
        sample_count = int(AUDIO_DURATION_S * SAMPLE_RATE * length_fraction)
        audio = random_generator.normal(0, NOISE_AMPLITUDE, sample_count).astype(np.float32)
        return model.build_encoder_input(audio, WindowCache())
    token_count = int(SOURCE_TOKEN_COUNT * length_fraction)
    return EncoderInput(
        inputs=np.array(make_token_ids(token_count)),
        positions=np.arange(token_count),
        attention_bias=np.zeros(token_count, np.float32),
        cache_state=KVCacheState(),
    )


def compute_logprob_errors(actual_outputs, expected_outputs):
    """Return the signed log probability differences between two decoder outputs for one row."""
    errors = []
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        errors.extend(np.subtract(actual.top_logprobs, expected.top_logprobs))
        errors.extend(actual.probe_logprobs - expected.probe_logprobs)
    return errors


def measure_max_logprob_error(model):
    """Return the largest difference in a log probability from the fp32 forward pass on the CPU."""
    probe_token_ids = model.runtime.probe_token_ids.tolist()
    reference_runtime = CudaRuntime(model.config, probe_token_ids, device="cpu")
    errors = []
    for batch_size in CHECKED_BATCH_SIZES:
        # The rows differ in length, so that the batch needs padding.
        inputs = [make_encoder_input(model, 1 / (row + 1)) for row in range(batch_size)]
        actual_batch = model.runtime.run_encoder(inputs)
        expected_batch = reference_runtime.run_encoder(inputs)
        sequences = [make_token_ids(row) for row in range(batch_size)]
        for step_length in CHECKED_STEP_LENGTHS:
            sequences = [sequence + make_token_ids(step_length) for sequence in sequences]
            requests = {
                row: DecoderRequest(sequence, step_length) for row, sequence in enumerate(sequences)
            }
            actual_outputs = actual_batch.run_decoder(requests)
            expected_outputs = expected_batch.run_decoder(requests)
            for row in requests:
                errors += compute_logprob_errors(actual_outputs[row], expected_outputs[row])
    return float(np.abs(errors).max())


def measure_forward_passes(model, batch_size):
    """Time the encoder, a decoder prefill, and a decoder step of one token."""
    inputs = [make_encoder_input(model) for _ in range(batch_size)]
    encoder_ms = measure_median_ms(lambda: model.runtime.run_encoder(inputs))
    batch = model.runtime.run_encoder(inputs)
    token_ids = make_token_ids(PREFIX_TOKEN_COUNT)

    def run_decoder(scored_count):
        request = DecoderRequest(token_ids, scored_count)
        batch.run_decoder(dict.fromkeys(range(batch_size), request))

    return {
        "encoder_ms": encoder_ms,
        "prefill_ms": measure_median_ms(lambda: run_decoder(PREFIX_TOKEN_COUNT)),
        "step_ms": measure_median_ms(lambda: run_decoder(1)),
    }


def load_random_model(model_name, directory):
    """Load the architecture of `model_name` with random weights on the GPU."""
    checkpoint_directory = directory / "checkpoint"
    save_random_checkpoint(model_name, checkpoint_directory)
    loader = ModelLoader(directory / "cache", "cuda", max_models=1)
    if transformers.AutoConfig.from_pretrained(model_name).model_type == "whisper":
        return loader.create_recognizer(str(checkpoint_directory), loader.device)
    return loader.load_translator(str(checkpoint_directory))


def measure_encoder_decoder(model_name, directory):
    """Return the results for the architecture of `model_name`, which is saved in `directory`."""
    model = load_random_model(model_name, directory)
    results = {
        "max_logprob_error": measure_max_logprob_error(model),
        "tolerance": LOGPROB_TOLERANCE,
    }
    for batch_size in TIMED_BATCH_SIZES:
        results[f"batch_size={batch_size}"] = measure_forward_passes(model, batch_size)
    return results
