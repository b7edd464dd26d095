"""Handlers for the operator: load reports and pinned load levels."""

from msgspec import Struct

from surtitle.gateway.request_context import RequestContext
from surtitle.schemas.events import Level, LoadLevelPin, LoadReport
from surtitle.schemas.topics import PINS
from surtitle.schemas.validation import validate_fields
from surtitle.streams.clock import get_time_ms


class PinQuery(Struct):
    """The load level to pin, or null to remove the pin."""

    level: Level | None = None


async def get_load_reports(context: RequestContext) -> list[LoadReport]:
    """Return each worker's lag and load level."""
    return context.gateway.views.cluster_load.get_reports(get_time_ms())


async def pin_load_level(context: RequestContext[PinQuery, None]) -> None:
    """Pin a stage's load level. Without `level`, remove the pin."""
    stage_name = context.request.match_info["stage"]
    pin = validate_fields(LoadLevelPin, stage=stage_name, level=context.query.level)
    await context.gateway.settings_writer.write_record(PINS, pin)
