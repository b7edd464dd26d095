"""Error translation and thread limits for the models that run unconverted, in transformers."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import transformers

from surtitle.models.errors import ModelError, summarize_error

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


@contextmanager
def translate_load_errors(name: str) -> Iterator[None]:
    """Raise `ModelError` for any exception from loading the model `name`."""
    try:
        yield
    except Exception as error:  # Hub, file format and architecture errors have no common base.
        raise ModelError(f"cannot load {name}: {summarize_error(error)}") from None


def limit_torch_to_one_thread() -> None:
    """Disable intra-op parallelism, because the scheduler already runs one job on each core.

    Call it on the thread that runs the model.
    """
    torch.set_num_threads(1)
