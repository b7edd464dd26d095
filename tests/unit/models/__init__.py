"""Unit tests of `surtitle.models`."""
