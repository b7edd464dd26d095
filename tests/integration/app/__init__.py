"""Integration tests of `surtitle.app`."""
