"""Detection and redaction of personally identifiable information (PII)."""
