"""Fixtures for gateways that run in the test process."""

import pytest

from surtitle.streams.embedded.transport import EmbeddedTransport


@pytest.fixture
async def shared_transport():
    """An in-memory transport that all the gateways of a test share."""
    transport = EmbeddedTransport(None)
    yield transport
    await transport.close()
