"""Integration tests of `surtitle.cli`."""
