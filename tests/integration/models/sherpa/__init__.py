"""Integration tests of `surtitle.models.sherpa`."""
