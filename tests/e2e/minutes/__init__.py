"""End-to-end tests of `surtitle.minutes`."""
