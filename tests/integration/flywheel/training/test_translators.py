"""Tests of SFT and DPO on tiny random models, with Chinese targets."""

from typing import NamedTuple

import peft
import pytest
import torch
import transformers

from surtitle.flywheel.training.loop import TrainingConfig
from surtitle.flywheel.training.translators import (
    LoraTrainer,
    PreferencePair,
    TokenizedExample,
    compute_log_likelihoods,
    load_pretrained_model,
)
from tests.support.texts import GREETING
from tests.support.tiny_models import save_causal_lm, save_translation_model

CHOSEN_TEXT = "今天我们开会。"
REJECTED_TEXT = "大家说说问题。"
DECODER_START_TOKEN_ID = 2
EXAMPLE_COUNT = 4
SFT_CONFIG = TrainingConfig(epoch_count=4, learning_rate=5e-3, batch_size=2)
DPO_CONFIG = TrainingConfig(epoch_count=3, learning_rate=5e-3, batch_size=2)

# PyTorch emits this warning when a 4-bit kernel silently propagates no gradient.
pytestmark = pytest.mark.filterwarnings("error:.*an autograd kernel was not registered")


class LogLikelihoods(NamedTuple):
    """The scores that a model gives to the two texts of a preference pair."""

    chosen: float
    rejected: float

    @property
    def margin(self):
        return self.chosen - self.rejected


class TrainingOutcome(NamedTuple):
    """The scores of the preference pair after each step, and the names of the adapted modules."""

    base: LogLikelihoods
    after_sft: LogLikelihoods
    after_dpo: LogLikelihoods
    adapted_module_names: set[str]


def tokenize_example(tokenizer, target_text, *, is_causal):
    source_tokens = tokenizer.encode(GREETING)
    target_tokens = tokenizer.encode(target_text)
    if is_causal:
        return TokenizedExample([], source_tokens, target_tokens)
    return TokenizedExample(source_tokens, [DECODER_START_TOKEN_ID], target_tokens)


def score_pair(model, pair):
    with torch.no_grad():
        chosen, rejected = compute_log_likelihoods(model.eval(), pair).tolist()
    return LogLikelihoods(chosen, rejected)


def get_adapted_module_names(model):
    """Return the last name component of each module that has a LoRA adapter."""
    return {
        name.rpartition(".")[2]
        for name, module in model.named_modules()
        if hasattr(module, "lora_A")
    }


@pytest.fixture(
    scope="module",
    params=[("marian", False), ("m2m_100", False), ("causal", False), ("causal", True)],
    ids=["marian", "m2m_100", "causal", "causal_4bit"],
)
def outcome(request, tmp_path_factory):
    """The scores of one architecture before training, after SFT, and after DPO and merging."""
    architecture, is_quantized = request.param
    directory = tmp_path_factory.mktemp("training")
    is_causal = architecture == "causal"
    if is_causal:
        base_directory = save_causal_lm(directory / "base")
    else:
        base_directory = save_translation_model(architecture, directory)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base_directory)
    pair = PreferencePair(
        chosen=tokenize_example(tokenizer, CHOSEN_TEXT, is_causal=is_causal),
        rejected=tokenize_example(tokenizer, REJECTED_TEXT, is_causal=is_causal),
    )

    trainer = LoraTrainer(base_directory, "cpu", is_quantized=is_quantized)
    trainer.train_sft([pair.chosen] * EXAMPLE_COUNT, SFT_CONFIG, directory / "sft")
    trainer.train_dpo([pair] * EXAMPLE_COUNT, directory / "sft", DPO_CONFIG, directory / "dpo")
    trainer.merge_adapter(directory / "dpo", directory / "merged")

    sft_model = peft.PeftModel.from_pretrained(
        load_pretrained_model(base_directory), directory / "sft"
    )
    return TrainingOutcome(
        base=score_pair(load_pretrained_model(base_directory), pair),
        after_sft=score_pair(sft_model, pair),
        after_dpo=score_pair(load_pretrained_model(directory / "merged"), pair),
        adapted_module_names=get_adapted_module_names(sft_model),
    )


def test_sft_raises_likelihood_of_correction(outcome):
    assert outcome.after_sft.chosen > outcome.base.chosen


def test_dpo_widens_margin_over_rejected_text(outcome):
    assert outcome.after_dpo.margin > outcome.after_sft.margin


def test_lora_adapts_query_value_and_output_projections(outcome):
    projection_initials = sorted(name[0] for name in outcome.adapted_module_names)

    assert projection_initials == ["o", "q", "v"]
