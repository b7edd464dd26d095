"""Admission control for new tracks: their identity, the tenant's quota and the lease."""

import hashlib
import math
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from msgspec import Struct

from surtitle.gateway.auth import Principal, require_own_identity, require_role
from surtitle.gateway.connection_limiter import SlotType
from surtitle.gateway.context import GatewayContext
from surtitle.gateway.errors import ApiError
from surtitle.gateway.track_registry import TrackLease
from surtitle.schemas.events import Track, TrackEvent
from surtitle.schemas.validation import validate_fields
from surtitle.streams import metrics
from surtitle.streams.clock import get_time_ms

RANDOM_TRACK_NAME_BYTES = 4
TRACK_SECRET_BYTES = 16
TRACK_SECRET_HEX_LENGTH = 2 * TRACK_SECRET_BYTES
ANONYMOUS_OWNER_ID_LENGTH = 16
# Deepgram's value of `language` for automatic language detection.
AUTO_DETECT_LANGUAGE = "multi"


class TrackOptions(Struct):
    """The query parameters that set the name and the settings of a new track."""

    track: str | None = None
    speaker: str | None = None
    person: str | None = None
    role: str = ""
    shared: bool = False
    language: list[str] = []
    translate_to: list[str] = []


def build_track(principal: Principal, meeting_name: str, options: TrackOptions) -> Track:
    """Return the settings of a new track.

    A speaker's token can neither take over another speaker's track nor name another person.
    """
    require_role(principal, "speaker", meeting_name)
    require_own_identity(principal, options.person)
    track_name = options.track or _generate_track_name()
    if principal.role == "speaker":
        track_name = _prefix_with_owner(principal, track_name)
    return validate_fields(
        Track,
        tenant=principal.tenant,
        meeting=meeting_name,
        track=track_name,
        speaker=principal.name or options.speaker,
        person=principal.person or options.person,
        role=options.role,
        shared=options.shared,
        languages=[tag for tag in options.language if tag != AUTO_DETECT_LANGUAGE],
        translate_to=options.translate_to,
        opened_ms=get_time_ms(),
    )


def prefix_with_secret(track_name: str | None) -> str:
    """Return `SECRET:NAME`, with which an anonymous speaker can reopen the same track."""
    secret = secrets.token_hex(TRACK_SECRET_BYTES)
    return f"{secret}:{track_name or _generate_track_name()}"


def require_active_meeting(gateway: GatewayContext, track: TrackEvent) -> None:
    """Raise 410 if the meeting of `track` has ended."""
    if gateway.views.settings.get_meeting(track).ended:
        raise ApiError(HTTPStatus.GONE, "the meeting has ended")


def require_speaker_capacity(gateway: GatewayContext, track: Track) -> None:
    """Raise 503 if `track` would exceed its tenant's quota or the workers' capacity."""
    cluster_load = gateway.views.cluster_load
    now_ms = get_time_ms()
    audio_track_count = cluster_load.count_speakers(track.tenant, now_ms)
    # No worker reports text tracks, so this gateway adds its own. They count against the quota,
    # but use no ASR capacity.
    text_track_count = gateway.track_registry.count_other_text_tracks(track)
    tenant_config = gateway.views.settings.get_tenant(track.tenant)
    rejection_reason = tenant_config.get_rejection_reason(
        tenant_speaker_count=audio_track_count + text_track_count,
        total_speaker_count=0,
        capacity=math.inf,
    )
    if rejection_reason is None:
        rejection_reason = cluster_load.get_rejection_reason(track.tenant, now_ms)
    if rejection_reason is not None:
        metrics.REFUSED_TRACKS.labels("gateway").inc()
        raise ApiError(HTTPStatus.SERVICE_UNAVAILABLE, rejection_reason)


@contextmanager
def admit_track(
    gateway: GatewayContext, track: Track, *, keep_settings: bool
) -> Iterator[TrackLease]:
    """Hold a speaker slot and the lease on `track` during the block."""
    require_active_meeting(gateway, track)
    with (
        gateway.connection_limiter.acquire_slot(SlotType.SPEAKER),
        gateway.track_registry.acquire_lease(track, keep_settings=keep_settings) as lease,
    ):
        yield lease


def _generate_track_name() -> str:
    return secrets.token_hex(RANDOM_TRACK_NAME_BYTES)


def _prefix_with_owner(principal: Principal, track_name: str) -> str:
    """Return `OWNER:NAME`, where the owner is the person, or the hash of an anonymous secret.

    Every viewer sees the track IDs, so knowing an ID must not be enough to take over its track.
    """
    if principal.person:
        owner_id = principal.person
        base_name = track_name.removeprefix(f"{owner_id}:")
    else:
        has_secret = track_name.find(":") == TRACK_SECRET_HEX_LENGTH
        if not has_secret:
            track_name = prefix_with_secret(track_name)
        secret, _, base_name = track_name.partition(":")
        secret_digest = hashlib.sha256(secret.encode()).hexdigest()
        owner_id = secret_digest[:ANONYMOUS_OWNER_ID_LENGTH]
    return f"{owner_id}:{base_name.replace(':', '.')}"
