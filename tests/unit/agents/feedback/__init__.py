"""Unit tests of `surtitle.agents.feedback`."""
