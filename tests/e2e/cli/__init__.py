"""End-to-end tests of `surtitle.cli`."""
