"""Integration tests of `surtitle.agents.asr`."""
