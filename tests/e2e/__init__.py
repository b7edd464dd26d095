"""Tests that run `surtitle` as a process."""
