"""Unit tests of `surtitle.formats`."""
