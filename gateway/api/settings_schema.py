"""Derives the request bodies for meeting and track settings from their event types."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from surtitle.schemas.events import Meeting, MeetingEvent, Track
from surtitle.schemas.validation import validate_fields

ReadOnlyField = Annotated[Any, Meta(extra_json_schema={"readOnly": True})]

COMMON_READ_ONLY_FIELDS = ("type", "v", "tenant", "meeting")


def _define_settings_struct(event_type: type[MeetingEvent], *read_only_fields: str) -> type[Struct]:
    """Define a struct that has the fields of `event_type`, and rejects unknown fields.

    The gateway assigns the read-only fields itself. They are accepted and ignored, so that a
    client can send back the settings that it has read.
    """
    read_only_names = (*COMMON_READ_ONLY_FIELDS, *read_only_fields)
    field_definitions: list[tuple[str, Any, Any]] = []
    for field in msgspec.structs.fields(event_type):
        if field.name in read_only_names:
            continue
        if field.default_factory is msgspec.NODEFAULT:
            default = field.default
        else:
            default = msgspec.field(default_factory=field.default_factory)
        field_definitions.append((field.name, field.type, default))
    for name in read_only_names:
        field_definitions.append((name, ReadOnlyField, msgspec.UNSET))
    struct_name = f"{event_type.__name__}Settings"
    return msgspec.defstruct(struct_name, field_definitions, forbid_unknown_fields=True)


MeetingSettings = _define_settings_struct(Meeting, "started_ms")
TrackSettings = _define_settings_struct(Track, "track", "opened_ms")


def build_settings_event[EventT: MeetingEvent](
    event_type: type[EventT], settings: Struct, **read_only_values: object
) -> EventT:
    """Build an event from a request body. `read_only_values` override the body's values."""
    fields = msgspec.to_builtins(settings) | read_only_values
    return validate_fields(event_type, **fields)
