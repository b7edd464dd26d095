"""Assembles the lower packages into a running service."""
