"""The training loop that all tasks share: AdamW with linear warmup and decay."""

import math
import random
from collections.abc import Callable, Sequence
from itertools import batched
from typing import NamedTuple

import torch
import transformers
from numpy.typing import ArrayLike
from torch import Tensor, nn
from tqdm import tqdm

# The label that `cross_entropy` ignores by default.
IGNORE_INDEX = -100
STEPS_PER_WARMUP_STEP = 20
MAX_GRADIENT_NORM = 1.0
SHUFFLE_SEED = 0
# Lengths are scaled by a random factor in this range, so that the batches differ between epochs.
LENGTH_JITTER_RANGE = (0.8, 1.2)


class TrainingConfig(NamedTuple):
    """The hyperparameters of one call of `fit_model`."""

    epoch_count: int
    learning_rate: float
    batch_size: int


def pad_batch(sequences: Sequence[ArrayLike], padding_value: float) -> Tensor:
    """Stack `sequences` into one tensor, padded on the right to the longest of them."""
    tensors = [torch.as_tensor(sequence) for sequence in sequences]
    return nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=padding_value)


def fit_model[ExampleT](
    model: nn.Module,
    examples: Sequence[ExampleT],
    compute_loss: Callable[[Sequence[ExampleT]], Tensor],
    get_length: Callable[[ExampleT], int],
    config: TrainingConfig,
) -> float:
    """Optimize the trainable parameters of `model`, and return the last epoch's mean loss."""
    rng = random.Random(SHUFFLE_SEED)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    steps_per_epoch = math.ceil(len(examples) / config.batch_size)
    step_count = config.epoch_count * steps_per_epoch
    warmup_step_count = step_count // STEPS_PER_WARMUP_STEP
    optimizer = torch.optim.AdamW(parameters, config.learning_rate)
    scheduler = transformers.get_linear_schedule_with_warmup(
        optimizer, warmup_step_count, step_count
    )

    epoch_losses: list[float] = []
    with tqdm(total=step_count, unit="step", leave=False, disable=None) as progress_bar:
        for _ in range(config.epoch_count):
            epoch_losses.clear()
            for batch in _create_batches(examples, get_length, config.batch_size, rng):
                loss = compute_loss(batch)
                loss.backward()
                nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
                epoch_losses.append(loss.item())
                progress_bar.update()
    return sum(epoch_losses) / len(epoch_losses)


def _create_batches[ExampleT](
    examples: Sequence[ExampleT],
    get_length: Callable[[ExampleT], int],
    batch_size: int,
    rng: random.Random,
) -> Sequence[Sequence[ExampleT]]:
    """Return one epoch's batches in random order. Bucketing by length minimizes padding."""

    def get_jittered_length(example: ExampleT) -> float:
        return get_length(example) * rng.uniform(*LENGTH_JITTER_RANGE)

    sorted_examples = sorted(examples, key=get_jittered_length)
    batches = list(batched(sorted_examples, batch_size, strict=False))
    return rng.sample(batches, len(batches))
