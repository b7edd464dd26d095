"""Integration tests of `surtitle.agents.translation`."""
