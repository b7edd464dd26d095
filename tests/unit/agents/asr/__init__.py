"""Unit tests of `surtitle.agents.asr`."""
