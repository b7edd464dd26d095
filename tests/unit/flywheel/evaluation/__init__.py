"""Unit tests of model evaluation."""
