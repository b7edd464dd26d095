"""Unit tests of `surtitle.schemas`."""
