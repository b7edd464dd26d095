"""The single-process transport, which needs no broker."""
