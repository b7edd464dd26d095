"""End-to-end tests of `surtitle.streams`."""
