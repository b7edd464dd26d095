"""Unit tests of `surtitle.app`."""
