"""Integration tests of `surtitle.agents.feedback`."""
