"""Handlers that query the analytics store: the dashboard and the review queue."""

import asyncio
from typing import Annotated

from msgspec import Meta, Struct

from surtitle.gateway.connection_limiter import SlotType
from surtitle.gateway.request_context import RequestContext


class DashboardQuery(Struct):
    """The number of past days that the dashboard covers."""

    days: Annotated[int, Meta(ge=1, le=366)] = 30


async def get_dashboard(context: RequestContext[DashboardQuery, None]) -> object:
    """Return the data of each chart on the tenant's dashboard."""
    gateway = context.gateway
    with gateway.connection_limiter.acquire_slot(SlotType.REPORT):
        return await asyncio.to_thread(
            gateway.analytics.get_dashboard, context.principal.tenant, context.query.days
        )


async def get_review_queue(context: RequestContext) -> object:
    """Return the lines with the highest review priority, and suggested glossary terms."""
    analytics = context.gateway.analytics
    tenant = context.principal.tenant
    meeting_name = context.meeting_name
    with context.gateway.connection_limiter.acquire_slot(SlotType.REPORT):
        lines = await asyncio.to_thread(analytics.get_review_queue, tenant, meeting_name)
        terms = await asyncio.to_thread(analytics.suggest_glossary_terms, tenant, meeting_name)
    return {"lines": lines, "terms": terms}
