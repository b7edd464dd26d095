"""Unit tests of the API routes."""
