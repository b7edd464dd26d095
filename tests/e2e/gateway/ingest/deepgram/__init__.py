"""End-to-end tests of `/v1/listen`."""
