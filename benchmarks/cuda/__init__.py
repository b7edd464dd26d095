"""The parts of `benchmarks.cuda_runtime`."""
