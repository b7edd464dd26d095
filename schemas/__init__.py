"""Surtitle's public contract: the events, the topics and the transcript merge rule."""
