"""Builds a Parakeet TDT checkpoint with seeded random weights, from no downloaded file."""

import itertools
import string

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace

from surtitle.models.config import TOKENIZER_JSON_FILENAME
from surtitle.models.conversion.parakeet import WORD_START_MARK
from surtitle.models.parakeet.features import MEL_FRAMES_PER_FRAME
from surtitle.models.parakeet.layout import EncoderChunk

UNKNOWN_TOKEN = "<unk>"
MAX_TOKEN_LENGTH = 3
# Spreads the logits, so that the predicted token depends on the frame and on the previous tokens.
HEAD_GAIN = 4.0
CALIBRATION_FRAME_COUNT = 128
# Added to the logits of the durations 0 to 4, for a mean of about two frames, as in speech.
DURATION_BIASES = (-30.0, 0.0, 0.0, 0.0, -30.0)


def save_random_parakeet(
    directory, encoder_config, vocab_size=8193, blank_logit=0.0, **decoder_config
):
    """Save a checkpoint in `directory`, and return its transformers model.

    Sizes that `encoder_config` and `decoder_config` omit are those of Parakeet TDT 0.6B.
    """
    config = transformers.ParakeetTDTConfig(
        encoder_config=encoder_config,
        vocab_size=vocab_size,
        blank_token_id=vocab_size - 1,
        **decoder_config,
    )
    torch.manual_seed(0)
    model = transformers.ParakeetForTDT(config).eval()
    _randomize_weights(model)
    _calibrate_head(model, blank_logit)
    model.generation_config.decoder_start_token_id = config.blank_token_id
    duration_ids = range(vocab_size, vocab_size + len(config.durations))
    model.generation_config.suppress_tokens = list(duration_ids)
    model.save_pretrained(directory)
    _create_tokenizer(vocab_size - 1).save(str(directory / TOKENIZER_JSON_FILENAME))
    return model


@torch.no_grad()
def _randomize_weights(model):
    """Replace the default weights, whose zero biases and unit gains would hide errors."""
    for name, tensor in model.state_dict().items():
        if name.endswith("embedding.weight"):
            tensor.normal_()
        elif tensor.ndim > 1:
            tensor.normal_(0, tensor[0].numel() ** -0.5)
        elif name.endswith(("weight", "running_var")):
            tensor.uniform_(0.8, 1.2)
        elif tensor.is_floating_point():
            tensor.normal_(0, 0.1)
    # With smaller residual branches, the frames do not converge to one vector in a deep encoder.
    for layer in model.encoder.layers:
        for projection in (layer.self_attn.o_proj, layer.conv.pointwise_conv2):
            projection.weight *= len(model.encoder.layers) ** -0.5


@torch.no_grad()
def _calibrate_head(model, blank_logit):
    """Center the logits. Otherwise the model predicts the same token and duration at most steps."""
    config = model.config
    head = model.joint.head
    model.decoder.decoder_projector.weight *= HEAD_GAIN
    head.weight *= HEAD_GAIN
    mel_frame_count = CALIBRATION_FRAME_COUNT * MEL_FRAMES_PER_FRAME
    features = torch.randn(1, mel_frame_count, config.encoder_config.num_mel_bins)
    frames = model.encoder_projector(model.encoder(features).last_hidden_state)
    predictions = model.decoder(torch.randint(config.vocab_size, (1, CALIBRATION_FRAME_COUNT)))
    head.bias -= head((frames + predictions).relu())[0].mean(0)
    head.bias[config.vocab_size :] += torch.tensor(DURATION_BIASES)
    # With no weights, the blank has a constant logit. It wins when those of all tokens are lower.
    head.weight[config.blank_token_id] = 0
    head.bias[config.blank_token_id] = blank_logit


def _create_tokenizer(token_count):
    """Return a tokenizer of letter sequences, half of which start a word."""
    tokens = [UNKNOWN_TOKEN]
    for length in range(1, MAX_TOKEN_LENGTH + 1):
        for letters in itertools.product(string.ascii_lowercase, repeat=length):
            text = "".join(letters)
            tokens += [text, WORD_START_MARK + text]
    token_ids = {token: token_id for token_id, token in enumerate(tokens[:token_count])}
    tokenizer = Tokenizer(WordLevel(token_ids, UNKNOWN_TOKEN))
    tokenizer.pre_tokenizer = Whitespace()
    return tokenizer


def make_random_chunk(config, start_frame, frame_count, cache):
    """Return a chunk whose normally distributed features depend only on its range of frames."""
    mel_frame_count = (frame_count + min(start_frame, 1)) * MEL_FRAMES_PER_FRAME
    shape = (mel_frame_count, len(config.mel_filters[0]))
    features = np.random.default_rng([start_frame, frame_count]).standard_normal(shape, np.float32)
    return EncoderChunk(features, start_frame, frame_count, cache)
