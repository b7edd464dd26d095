"""Unit tests of `surtitle.agents.alignment`."""
