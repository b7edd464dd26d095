"""Scripts that run a local Kafka broker, export schemas, and build the bundled assets."""
