"""Tests of the deployment files in `infra` against a running server."""
