"""End-to-end tests of the API routes."""
