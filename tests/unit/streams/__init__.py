"""Unit tests of `surtitle.streams`."""
