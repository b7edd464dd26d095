"""Integration tests of `surtitle.formats`."""
