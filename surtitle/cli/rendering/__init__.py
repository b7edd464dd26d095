"""Formats subtitles, reports and tables for a terminal."""
