"""Tests of the deployment files in `infra`."""
