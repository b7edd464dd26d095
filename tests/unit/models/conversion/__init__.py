"""Unit tests of `surtitle.models.conversion`."""
