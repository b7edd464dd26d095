"""Integration tests of the transports and the stage runtime."""
