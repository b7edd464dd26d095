"""Tests of gateways that run in the test process."""
