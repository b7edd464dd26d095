"""Times operations that run asynchronously on the GPU."""

import time
from statistics import median

import torch

REPETITION_COUNT = 20


def measure_duration_ms(operation):
    """Return the duration of one call of `operation`, including its asynchronous GPU work."""
    started_at_s = time.perf_counter()
    operation()
    torch.cuda.synchronize()
    return (time.perf_counter() - started_at_s) * 1000


def measure_median_ms(operation):
    """Return the median duration of `operation`, which excludes the capture of a CUDA graph."""
    return round(median(measure_duration_ms(operation) for _ in range(REPETITION_COUNT)), 1)
