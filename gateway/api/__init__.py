"""The route table, and the handlers of all routes that do not ingest speech."""
