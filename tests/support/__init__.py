"""Shared test infrastructure: the only package that tests and benchmarks import."""
