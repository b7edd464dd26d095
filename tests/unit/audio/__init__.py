"""Unit tests of `surtitle.audio`."""
