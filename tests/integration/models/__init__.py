"""Integration tests of `surtitle.models`."""
