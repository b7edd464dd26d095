"""Unit tests of `surtitle.agents.translation`."""
