"""Handlers for the settings of meetings and their tracks."""

import secrets
from http import HTTPStatus

from msgspec import Struct

from surtitle.gateway.api.settings_schema import build_settings_event
from surtitle.gateway.api.tokens import Invitation, InvitationRequest, build_invitation
from surtitle.gateway.auth import require_own_identity
from surtitle.gateway.context import GatewayContext
from surtitle.gateway.errors import ApiError
from surtitle.gateway.request_context import RequestContext
from surtitle.schemas.events import Meeting, RtpConfig, Status, Track
from surtitle.schemas.topics import SETTINGS, STATUS
from surtitle.schemas.validation import validate_fields
from surtitle.streams.clock import get_time_ms

MEETING_ID_BYTES = 6
MAX_TRACKS_PER_MEETING = 5000


async def create_meeting(context: RequestContext[None, Struct]) -> Invitation:
    """Create a meeting with a random ID, and return an invitation for its host."""
    meeting = build_settings_event(
        Meeting,
        context.body,
        tenant=context.principal.tenant,
        meeting=secrets.token_hex(MEETING_ID_BYTES),
        started_ms=get_time_ms(),
    )
    await context.gateway.settings_writer.write_record(SETTINGS, meeting)
    return build_invitation(context, meeting.meeting, InvitationRequest(role="host"))


async def get_meeting(context: RequestContext) -> Meeting:
    """Return the meeting's settings."""
    return context.get_meeting()


async def replace_meeting(context: RequestContext[None, Struct]) -> Meeting:
    """Replace the meeting's settings. Setting `ended` ends the meeting."""
    old_meeting = context.get_meeting()
    new_meeting = build_settings_event(
        Meeting, context.body, **old_meeting.meeting_ids, started_ms=old_meeting.started_ms
    )
    await context.gateway.settings_writer.write_record(SETTINGS, new_meeting)
    if new_meeting.ended and not old_meeting.ended:
        await context.gateway.transport.send(STATUS, build_ended_status(new_meeting))
    return new_meeting


async def replace_track(context: RequestContext[None, Struct]) -> Track:
    """Replace a track's settings. With `rtp`, the gateway accepts packets of that SSRC."""
    track = build_settings_event(
        Track,
        context.body,
        **context.get_meeting().meeting_ids,
        track=context.request.match_info["track"],
        opened_ms=0,
    )
    require_own_identity(context.principal, track.person)
    _check_track_limit(context.gateway, track)
    if track.rtp is not None:
        _check_rtp_config(context.gateway, track, track.rtp)
    await context.gateway.settings_writer.write_record(SETTINGS, track)
    return track


async def delete_track(context: RequestContext) -> None:
    """Delete a track's settings, which releases its SSRC."""
    track_name = context.request.match_info["track"]
    track = validate_fields(Track, **context.get_meeting().meeting_ids, track=track_name)
    await context.gateway.settings_writer.delete_record(SETTINGS, track.key)


def build_ended_status(meeting: Meeting) -> Status:
    """Return the event that tells speakers and viewers that `meeting` has ended."""
    return Status(**meeting.meeting_ids, kind="ended", message="the meeting has ended")


def _check_track_limit(gateway: GatewayContext, track: Track) -> None:
    """Raise 429 if `track` is new and its meeting has `MAX_TRACKS_PER_MEETING` tracks."""
    # The records include the meeting's own settings.
    records = gateway.views.settings.get_meeting_records(track)
    if track.key not in records and len(records) > MAX_TRACKS_PER_MEETING:
        message = (
            f"meeting {track.meeting!r} has reached {MAX_TRACKS_PER_MEETING} tracks: "
            "delete the unused ones"
        )
        raise ApiError(HTTPStatus.TOO_MANY_REQUESTS, message)


def _check_rtp_config(gateway: GatewayContext, track: Track, rtp_config: RtpConfig) -> None:
    """Raise 400 if RTP is disabled, and 409 if the SSRC belongs to another track."""
    if gateway.rtp_port is None:
        message = "`rtp` is set, but this gateway does not receive RTP: start it with --rtp-port"
        raise ApiError(HTTPStatus.BAD_REQUEST, message)
    registered_track = gateway.views.settings.get_track_by_ssrc(rtp_config.ssrc)
    if registered_track is not None and registered_track.key != track.key:
        message = f"ssrc={rtp_config.ssrc} belongs to another track: choose a random SSRC"
        raise ApiError(HTTPStatus.CONFLICT, message)
