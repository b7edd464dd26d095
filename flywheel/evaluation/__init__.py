"""Offline evaluation of a candidate model: metrics, significance tests and the release gate."""
