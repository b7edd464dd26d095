"""Model loading, conversion and inference. This package has no knowledge of topics or events."""
