"""Integration tests of the flywheel."""
