"""Comparison of token and word sequences."""

from collections.abc import Sequence


def count_common_prefix(first: Sequence[object], second: Sequence[object]) -> int:
    """Return the number of leading items that are equal in `first` and `second`."""
    for index, (first_item, second_item) in enumerate(zip(first, second, strict=False)):
        if first_item != second_item:
            return index
    return min(len(first), len(second))
