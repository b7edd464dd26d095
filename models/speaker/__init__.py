"""Speaker embeddings for diarization."""
