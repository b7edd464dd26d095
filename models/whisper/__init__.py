"""Streaming speech recognition with Whisper."""
