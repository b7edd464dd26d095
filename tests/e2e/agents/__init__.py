"""End-to-end tests of `surtitle.agents`."""
