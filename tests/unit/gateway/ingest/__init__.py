"""Unit tests of `surtitle.gateway.ingest`."""
