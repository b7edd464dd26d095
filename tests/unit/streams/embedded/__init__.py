"""Unit tests of the embedded transport."""
