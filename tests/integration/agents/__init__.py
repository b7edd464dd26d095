"""Integration tests of `surtitle.agents`."""
