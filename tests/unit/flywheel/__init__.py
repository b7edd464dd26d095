"""Unit tests of the flywheel."""
