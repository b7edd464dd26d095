"""Unit tests of `surtitle.streams.views`."""
