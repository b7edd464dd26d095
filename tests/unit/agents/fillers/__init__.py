"""Unit tests of `surtitle.agents.fillers`."""
