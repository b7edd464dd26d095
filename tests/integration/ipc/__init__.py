"""Integration tests of `surtitle.ipc`."""
