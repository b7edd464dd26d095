"""Text translation models, the router that selects one, and glossary enforcement."""
