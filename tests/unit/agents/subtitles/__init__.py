"""Unit tests of `surtitle.agents.subtitles`."""
