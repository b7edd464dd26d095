"""Disfluency detection: labels each word as a filler, a repeat, a repair or fluent."""
