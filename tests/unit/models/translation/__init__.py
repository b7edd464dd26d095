"""Unit tests of `surtitle.models.translation`."""
