"""Integration tests of model training."""
