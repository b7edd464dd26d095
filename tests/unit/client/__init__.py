"""Unit tests of `surtitle.client`."""
