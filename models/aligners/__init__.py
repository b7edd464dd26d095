"""Forced alignment: the start and end time of each word in a finished utterance."""
