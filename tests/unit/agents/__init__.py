"""Unit tests of `surtitle.agents`."""
