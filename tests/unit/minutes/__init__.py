"""Unit tests of `surtitle.minutes`."""
