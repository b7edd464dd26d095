"""The stage runtime and its transports. No other package imports Faust or a Kafka client."""
