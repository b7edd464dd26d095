"""Unit tests of `surtitle.text`."""
