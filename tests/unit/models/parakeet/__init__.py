"""Unit tests of `surtitle.models.parakeet`."""
