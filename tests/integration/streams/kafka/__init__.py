"""Integration tests of the Kafka transport."""
