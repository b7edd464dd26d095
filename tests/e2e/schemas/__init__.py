"""End-to-end tests of `surtitle.schemas`."""
