"""The encoder caches of all streams, in one table for each layer on the GPU."""

import weakref

import torch
from torch import Tensor

from surtitle.models.errors import ModelError
from surtitle.models.parakeet.config import ParakeetConfig
from surtitle.models.parakeet.layout import CACHE_FRAMES, CACHE_PART_COUNT
from surtitle.models.runtime.cuda import get_used_memory_fraction

# Slot 0 belongs to no stream. Padding is written to one of its rows, and read from another.
DISCARD_ROW = 0
ZERO_ROW = 1
RESERVED_SLOT_COUNT = 1
# Growth invalidates the encoder's CUDA graphs, so it must be infrequent.
MIN_GROWTH_SLOT_COUNT = 8
GROWTH_FRACTION = 0.5
# The rest of the GPU's memory is left for activations.
MAX_MEMORY_FRACTION = 0.85


class CacheSlot:
    """The rows of one stream's ring buffer. They are released when this object is collected."""

    def __init__(self, index: int) -> None:
        self.first_row = index * CACHE_FRAMES


class CachePool:
    """Allocates `CacheSlot`s. It grows on demand, and never shrinks."""

    def __init__(self, config: ParakeetConfig, device: torch.device, dtype: torch.dtype) -> None:
        shape = (RESERVED_SLOT_COUNT * CACHE_FRAMES, CACHE_PART_COUNT * config.width)
        self.tables = [
            torch.zeros(shape, dtype=dtype, device=device) for _ in range(config.layer_count)
        ]
        """Each layer's `[slot * CACHE_FRAMES, 3 * width]` table. Growth replaces the tensors."""
        self.slot_count = RESERVED_SLOT_COUNT
        self._slot_bytes = sum(table.nbytes for table in self.tables) // RESERVED_SLOT_COUNT
        self._device = device
        self._free_indices: list[int] = []

    @property
    def is_full(self) -> bool:
        return not self._free_indices

    def allocate_slot(self) -> CacheSlot:
        """Return a free slot, with undefined contents. The pool must not be full."""
        index = self._free_indices.pop()
        slot = CacheSlot(index)
        weakref.finalize(slot, self._free_indices.append, index)
        return slot

    def add_slots(self) -> None:
        """Grow by `GROWTH_FRACTION`, or by as many slots as fit in the GPU's memory."""
        added_count = max(MIN_GROWTH_SLOT_COUNT, int(self.slot_count * GROWTH_FRACTION))
        if self._device.type == "cuda":
            added_count = min(added_count, _get_available_bytes() // self._slot_bytes)
        if added_count < 1:
            raise self._create_memory_error()
        slot_count = self.slot_count + added_count
        try:
            # One layer at a time, so that the old and the new pool are never both in memory.
            for layer_index, table in enumerate(self.tables):
                self.tables[layer_index] = self._copy_table(table, slot_count)
        except torch.OutOfMemoryError:
            raise self._create_memory_error() from None
        self._free_indices += range(self.slot_count, slot_count)
        self.slot_count = slot_count

    def _copy_table(self, table: Tensor, slot_count: int) -> Tensor:
        used_row_count = self.slot_count * CACHE_FRAMES
        new_table = table.new_empty(slot_count * CACHE_FRAMES, table.shape[1])
        new_table[:used_row_count] = table[:used_row_count]
        return new_table

    def _create_memory_error(self) -> ModelError:
        stream_count = self.slot_count - RESERVED_SLOT_COUNT
        return ModelError(
            f"the GPU has no memory for more than {stream_count} Parakeet streams "
            f"({self._slot_bytes / 1e6:.0f} MB each): lower max_speakers, or add a GPU worker"
        )


def _get_available_bytes() -> int:
    _, total_bytes = torch.cuda.mem_get_info()
    return int((MAX_MEMORY_FRACTION - get_used_memory_fraction()) * total_bytes)
