"""Unit tests of `surtitle.gateway`."""
