"""Unit tests of the Deepgram protocol."""
