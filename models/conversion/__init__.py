"""Conversion of Hugging Face checkpoints to the format that the runtimes load."""
