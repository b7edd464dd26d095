"""Unit tests of `surtitle.cli`."""
