"""End-to-end tests of `surtitle.app`."""
