"""End-to-end tests of `surtitle.gateway`."""
