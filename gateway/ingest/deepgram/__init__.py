"""`/v1/listen`: audio in and captions out, in Deepgram's live transcription protocol."""
