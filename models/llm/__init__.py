"""Instruction-tuned language models, in this process or behind an OpenAI-compatible API."""
