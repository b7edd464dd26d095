"""Parakeet TDT, streamed with a cached encoder."""
