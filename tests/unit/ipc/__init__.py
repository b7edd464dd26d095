"""Unit tests of `surtitle.ipc`."""
