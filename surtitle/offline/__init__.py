"""Captioning, translation and coaching of files, without a running service."""
