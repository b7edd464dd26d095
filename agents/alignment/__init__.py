"""Second-pass analysis of final utterances: forced alignment, prosody and diarization."""
