"""Unit tests of `surtitle.models.whisper`."""
