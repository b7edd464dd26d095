"""A gateway that runs in the test process, with no stages and with a transport that can stall."""

import asyncio
from contextlib import aclosing, asynccontextmanager
from typing import NamedTuple

from aiohttp import test_utils

from surtitle.formats.cues import CueRules
from surtitle.gateway.app import create_app
from surtitle.gateway.auth import Authenticator, Principal, compute_expiry_s
from surtitle.gateway.context import GatewayContext
from surtitle.streams.concurrency import run_in_background
from surtitle.streams.views.registry import Views
from tests.support.api_client import ApiClient, open_api_client

MEETING = "m"
PERSON = "p"
SECRET = "s" * 32
TOKEN_LIFETIME_S = 3600


class GatedTransport:
    """Wraps a transport. A test clears an event to stall reads or write acknowledgements."""

    def __init__(self, transport):
        self._transport = transport
        self.reads_enabled = asyncio.Event()
        self.acknowledgements_enabled = asyncio.Event()
        self.acknowledgements_enabled.set()

    def send(self, topic, event):
        delivery = self._transport.send(topic, event)
        return asyncio.gather(delivery, self.acknowledgements_enabled.wait())

    def delete(self, topic, key):
        return self._transport.delete(topic, key)

    async def follow(self, topics, **options):
        async with aclosing(self._transport.follow(topics, **options)) as items:
            async for item in items:
                await self.reads_enabled.wait()
                yield item


class InProcessGateway(NamedTuple):
    """A running gateway, and a client with the token of `PERSON` as the host of `MEETING`."""

    client: ApiClient
    context: GatewayContext
    transport: GatedTransport


@asynccontextmanager
async def run_gateway(transport, *, is_ready=True):
    """Run a gateway on `transport`. Without `is_ready` its reads stall, so it stays in startup."""
    gated_transport = GatedTransport(transport)
    views = Views()
    authenticator = Authenticator(api_keys={}, operator_key=None, secret=SECRET, origins=[])
    context = GatewayContext(
        gated_transport, views, authenticator, CueRules(), report_service=None, analytics=None
    )
    expires_s = compute_expiry_s(TOKEN_LIFETIME_S)
    host = Principal("default", "host", MEETING, PERSON, expires_s=expires_s)
    token = authenticator.sign_token(host)
    app = create_app(context, get_unready_components=list, get_failed_components=list)
    async with (
        run_in_background(views.follow(gated_transport), context.dispatcher.run()),
        test_utils.TestServer(app) as server,
        open_api_client(str(server.make_url("")), MEETING, token) as client,
    ):
        if is_ready:
            gated_transport.reads_enabled.set()
            await views.ready.wait()
            await context.dispatcher.ready.wait()
            context.lifecycle.mark_ready()
        yield InProcessGateway(client, context, gated_transport)
