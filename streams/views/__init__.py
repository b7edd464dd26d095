"""In-memory materialized views of the settings, erasure, subscription and load topics."""
