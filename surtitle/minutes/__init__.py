"""Generates meeting minutes from a transcript, on request. It is not a stage."""
