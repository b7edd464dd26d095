"""Integration tests of `surtitle.models.parakeet`."""
