"""Integration tests of `surtitle.models.llm`."""
