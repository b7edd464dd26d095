"""LoRA fine-tuning of encoder-decoder and causal translation models.

Supervised fine-tuning (SFT) trains an adapter, and direct preference optimization (DPO) refines it.
"""

import shutil
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import peft
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from surtitle.flywheel.training.loop import IGNORE_INDEX, TrainingConfig, fit_model, pad_batch
from surtitle.models.checkpoints import METADATA_FILE_PATTERNS
from surtitle.models.llm.local import create_4bit_config

RANDOM_SEED = 0
LORA_RANK = 16
LORA_ALPHA = 32
# The query, value and output projections of the attention layers, in all supported architectures.
LORA_TARGET_MODULES = r".*\.(q|v|o|q_proj|v_proj|o_proj|out_proj)"
DPO_BETA = 0.1
# DPO alone also lowers the likelihood of the chosen text. An added SFT loss prevents that.
DPO_SFT_LOSS_WEIGHT = 1.0
# Marks padding until the attention mask is built. It is not a valid token ID.
ENCODER_PADDING = -1


class TokenizedExample(NamedTuple):
    """The token IDs of one training example. The loss covers only `target_tokens`."""

    encoder_tokens: list[int]
    """Empty for a causal model."""
    prefix_tokens: list[int]
    """The decoder's start tokens, or the prompt of a causal model."""
    target_tokens: list[int]

    @property
    def token_count(self) -> int:
        return len(self.encoder_tokens) + len(self.prefix_tokens) + len(self.target_tokens)


class PreferencePair(NamedTuple):
    """A corrected translation, and the machine translation of the same source that it replaced."""

    chosen: TokenizedExample
    rejected: TokenizedExample


class LoraTrainer:
    """Trains adapters for one base model. Each step reads and writes checkpoint directories."""

    def __init__(self, base_directory: Path, device: str, *, is_quantized: bool) -> None:
        """If `is_quantized` is true, training loads the base model in 4 bits (QLoRA)."""
        self._base_directory = base_directory
        self._device = device
        self._is_quantized = is_quantized

    def train_sft(
        self, examples: Sequence[TokenizedExample], config: TrainingConfig, output_directory: Path
    ) -> None:
        """Train a new adapter to maximize the likelihood of the target tokens."""
        torch.manual_seed(RANDOM_SEED)
        lora_config = peft.LoraConfig(
            r=LORA_RANK, lora_alpha=LORA_ALPHA, target_modules=LORA_TARGET_MODULES
        )
        model = peft.get_peft_model(self._load_base_model(), lora_config).train()

        def compute_loss(batch: Sequence[TokenizedExample]) -> Tensor:
            return _compute_sft_loss(compute_log_likelihoods(model, batch), batch)

        fit_model(model, examples, compute_loss, lambda example: example.token_count, config)
        model.save_pretrained(str(output_directory))

    def train_dpo(
        self,
        pairs: Sequence[PreferencePair],
        adapter_directory: Path,
        config: TrainingConfig,
        output_directory: Path,
    ) -> None:
        """Continue training the adapter in `adapter_directory`, which is also the reference."""
        base_model = self._load_base_model()
        model = peft.PeftModel.from_pretrained(base_model, adapter_directory, is_trainable=True)
        _disable_dropout(model)

        def get_pair_length(index: int) -> int:
            return pairs[index].chosen.token_count

        def score_pairs(indices: Sequence[int]) -> Tensor:
            """Return log-likelihoods of shape (2, pair): chosen in row 0, rejected in row 1."""
            chosen_examples = [pairs[index].chosen for index in indices]
            rejected_examples = [pairs[index].rejected for index in indices]
            log_likelihoods = compute_log_likelihoods(model, chosen_examples + rejected_examples)
            return log_likelihoods.view(2, -1)

        # The reference is scored once before training, so no second model is needed in memory.
        sorted_indices = sorted(range(len(pairs)), key=get_pair_length)
        reference_log_likelihoods = torch.zeros(2, len(pairs), device=model.device)
        with torch.no_grad():
            for indices in batched(sorted_indices, config.batch_size, strict=False):
                reference_log_likelihoods[:, list(indices)] = score_pairs(indices)

        def compute_loss(indices: Sequence[int]) -> Tensor:
            log_likelihoods = score_pairs(indices)
            log_ratios = log_likelihoods - reference_log_likelihoods[:, list(indices)]
            chosen_log_ratios, rejected_log_ratios = log_ratios
            chosen_examples = [pairs[index].chosen for index in indices]
            sft_loss = _compute_sft_loss(log_likelihoods[0], chosen_examples)
            reward_margins = DPO_BETA * (chosen_log_ratios - rejected_log_ratios)
            weighted_sft_loss = DPO_SFT_LOSS_WEIGHT * sft_loss
            return weighted_sft_loss - functional.logsigmoid(reward_margins).mean()

        fit_model(model, sorted_indices, compute_loss, get_pair_length, config)
        model.save_pretrained(str(output_directory))

    def merge_adapter(self, adapter_directory: Path, output_directory: Path) -> None:
        """Write a full checkpoint: the merged weights and the base model's tokenizer files."""
        output_directory.mkdir()
        for pattern in METADATA_FILE_PATTERNS:
            for path in self._base_directory.glob(pattern):
                # The shard index of the base model does not describe the merged weights.
                if "index" not in path.name:
                    shutil.copyfile(path, output_directory / path.name)
        base_model = load_pretrained_model(self._base_directory)
        model = peft.PeftModel.from_pretrained(base_model, adapter_directory)
        model.merge_and_unload().save_pretrained(output_directory)

    def _load_base_model(self) -> Any:
        return load_pretrained_model(
            self._base_directory, self._device, is_quantized=self._is_quantized
        )


def load_pretrained_model(
    directory: Path, device: str = "cpu", *, is_quantized: bool = False
) -> Any:
    """Load an encoder-decoder or causal language model, in float32 or in 4 bits."""
    model_class: Any = transformers.AutoModelForCausalLM
    if transformers.AutoConfig.from_pretrained(directory).is_encoder_decoder:
        model_class = transformers.AutoModelForSeq2SeqLM
    options = {"quantization_config": create_4bit_config()} if is_quantized else {}
    return model_class.from_pretrained(directory, dtype=torch.float32, device_map=device, **options)


def compute_log_likelihoods(model: Any, batch: Sequence[TokenizedExample]) -> Tensor:
    """Return each example's target log-likelihood with teacher forcing, in shape (batch,)."""
    decoder_sequences = []
    label_sequences = []
    for example in batch:
        # The output at each position predicts the next token, so the labels are shifted by one.
        decoder_tokens = [*example.prefix_tokens, *example.target_tokens]
        decoder_sequences.append(decoder_tokens[:-1])
        ignored_labels = [IGNORE_INDEX] * (len(example.prefix_tokens) - 1)
        label_sequences.append(ignored_labels + example.target_tokens)
    decoder_input_ids = pad_batch(decoder_sequences, padding_value=0).to(model.device)
    labels = pad_batch(label_sequences, IGNORE_INDEX).to(model.device)

    if batch[0].encoder_tokens:
        encoder_sequences = [example.encoder_tokens for example in batch]
        encoder_input_ids = pad_batch(encoder_sequences, ENCODER_PADDING).to(model.device)
        inputs = {
            "input_ids": encoder_input_ids.clamp(min=0),
            "attention_mask": encoder_input_ids != ENCODER_PADDING,
            "decoder_input_ids": decoder_input_ids,
        }
    else:
        inputs = {"input_ids": decoder_input_ids}
    outputs = model(**inputs, use_cache=False)
    logits = outputs.logits.flatten(0, 1).float()  # (batch * position, vocabulary)
    token_losses = functional.cross_entropy(logits, labels.flatten(), reduction="none")
    return -token_losses.view(labels.shape).sum(dim=1)


def _compute_sft_loss(log_likelihoods: Tensor, batch: Sequence[TokenizedExample]) -> Tensor:
    """Return the mean negative log-likelihood per target token."""
    target_token_count = sum(len(example.target_tokens) for example in batch)
    return -log_likelihoods.sum() / target_token_count


def _disable_dropout(model: nn.Module) -> None:
    """Put `model` in evaluation mode, except for its linear layers.

    In evaluation mode, a 4-bit linear layer uses a CPU kernel that propagates no gradient.
    """
    model.eval()
    for module in model.modules():
        if isinstance(module, nn.Linear):
            module.train()
