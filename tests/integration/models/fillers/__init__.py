"""Integration tests of `surtitle.models.fillers`."""
