"""Unique identifiers that isolate tests which share a server, a broker or a store."""

import uuid

SUFFIX_LENGTH = 8


def make_unique_suffix():
    """Return a short random hexadecimal string."""
    return uuid.uuid4().hex[:SUFFIX_LENGTH]


def make_meeting_name():
    """Return a meeting name that no other test uses."""
    return f"m-{make_unique_suffix()}"


def make_tenant_name():
    """Return a unique tenant name whose quote and backslash exercise SQL escaping."""
    return f"t'{make_unique_suffix()}\\"
