"""Data sets, servers, clients and metrics that several benchmarks share."""
