"""Unit tests of `surtitle.models.sherpa`."""
