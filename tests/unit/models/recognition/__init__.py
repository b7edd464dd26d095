"""Unit tests of `surtitle.models.recognition`."""
