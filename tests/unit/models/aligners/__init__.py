"""Unit tests of `surtitle.models.aligners`."""
