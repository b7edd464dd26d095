"""The filler classifier in torch: a multilingual encoder with LoRA and rule-based features."""

from pathlib import Path
from typing import Any, override

import peft
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from surtitle.models.errors import ModelError
from surtitle.models.fillers.classifier import (
    BASE_ENCODER_NAME,
    TOKENIZER_FILENAME,
    WEIGHTS_FILENAME,
)
from surtitle.models.fillers.features import FEATURE_COUNT, LABELS

PAD_TOKEN_ID = 1
# The upper layers are tuned for sentence embeddings and retain less about single words.
ENCODER_LAYER_COUNT = 8
HEAD_HIDDEN_SIZE = 96
# The factor by which the binary features are scaled at the head's input.
HEAD_FEATURE_SCALE = 3
PADDING_ATTENTION_BIAS = -1e4
LORA_CONFIG = peft.LoraConfig(
    r=16, lora_alpha=32, lora_dropout=0.1, target_modules=r".*(query|value|attention.output.dense)"
)
# A parameter is stored under its own name unless it is listed here. The bundled weights and the
# tenants' trained weights use these keys, so renaming an attribute requires an entry.
STORED_KEYS = {"feature_projection.weight": "told.weight"}


def download_tokenizer() -> str:
    """Return the local path of the base model's SentencePiece file."""
    return hf_hub_download(BASE_ENCODER_NAME, TOKENIZER_FILENAME)


class FillerNetwork(nn.Module):
    """A word classifier. Only the LoRA adapter, the feature projection and the head are trained."""

    def __init__(self, weights_directory: Path | None) -> None:
        """Load the base encoder, and the trained weights in `weights_directory` if given."""
        super().__init__()
        base_encoder = transformers.AutoModel.from_pretrained(
            BASE_ENCODER_NAME,
            num_hidden_layers=ENCODER_LAYER_COUNT,
            add_pooling_layer=False,
            attn_implementation="eager",
        )
        hidden_size = base_encoder.config.hidden_size
        self.encoder: Any = peft.get_peft_model(base_encoder, LORA_CONFIG)
        self.feature_projection = nn.Linear(FEATURE_COUNT, hidden_size, bias=False)
        nn.init.zeros_(self.feature_projection.weight)
        self.head = nn.Sequential(
            nn.Linear(hidden_size + FEATURE_COUNT, HEAD_HIDDEN_SIZE),
            nn.GELU(),
            nn.Linear(HEAD_HIDDEN_SIZE, len(LABELS)),
        )
        if weights_directory is not None:
            self.load_weights(weights_directory)

    @override
    def forward(self, token_ids: Tensor, first_token_indices: Tensor, features: Tensor) -> Tensor:
        """Return logits of shape `[batch, words, len(LABELS)]` for batched `PassageInputs`."""
        positions = torch.arange(token_ids.shape[1])
        # One-hot, of shape [batch, words, tokens].
        word_to_token = (first_token_indices[:, :, None] == positions).float()
        token_embeddings = self.encoder.embeddings.word_embeddings(token_ids)
        feature_embeddings = word_to_token.mT @ self.feature_projection(features)
        input_embeddings = token_embeddings + feature_embeddings
        padding_mask = (token_ids == PAD_TOKEN_ID)[:, None, None].float()
        attention_bias = padding_mask * PADDING_ATTENTION_BIAS
        encoder_inputs = self.encoder.embeddings(inputs_embeds=input_embeddings)
        token_states = self.encoder.encoder(encoder_inputs, attention_bias)[0]
        word_states = word_to_token @ token_states
        logits: Tensor = self.head(torch.cat([word_states, HEAD_FEATURE_SCALE * features], -1))
        return logits

    def load_weights(self, weights_directory: Path) -> None:
        """Load the trained parameters. Raises `ModelError` for a missing or unexpected key."""
        path = weights_directory / WEIGHTS_FILENAME
        tensors = load_file(path)
        parameter_names = self._get_trained_parameter_names()
        missing_keys = sorted(parameter_names.keys() - tensors.keys())
        if missing_keys:
            raise ModelError(f"{path} has missing keys: {', '.join(missing_keys)}")
        unexpected_keys = sorted(tensors.keys() - parameter_names.keys())
        if unexpected_keys:
            raise ModelError(f"{path} has unexpected keys: {', '.join(unexpected_keys)}")
        state_dict = {parameter_names[key]: tensor for key, tensor in tensors.items()}
        # The file omits the frozen base encoder, so a strict load would fail.
        self.load_state_dict(state_dict, strict=False)

    def save_weights(self, output_directory: Path) -> None:
        """Write the trained parameters to `output_directory` in half precision."""
        tensors = {
            key: self.get_parameter(name).detach().half()
            for key, name in self._get_trained_parameter_names().items()
        }
        output_directory.mkdir(parents=True, exist_ok=True)
        save_file(tensors, output_directory / WEIGHTS_FILENAME)

    def _get_trained_parameter_names(self) -> dict[str, str]:
        """Return the name of each trained parameter by its stored key."""
        return {
            STORED_KEYS.get(name, name): name
            for name, parameter in self.named_parameters()
            if parameter.requires_grad
        }
