"""Audio processing that depends on no other package: PCM, decoding and signal analysis."""
