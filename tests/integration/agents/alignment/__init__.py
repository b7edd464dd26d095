"""Integration tests of `surtitle.agents.alignment`."""
