"""Handlers that issue tokens: invitations to a meeting, and their exchange for personal tokens."""

import hashlib
from http import HTTPStatus
from typing import Annotated

import segno
from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import replace

from surtitle.gateway.auth import Principal, TokenRole, build_invitation_url, compute_expiry_s
from surtitle.gateway.errors import ApiError
from surtitle.gateway.request_context import RequestContext
from surtitle.schemas.events import Label, Meeting, Name

DAY_S = 86_400
# Equal to the retention of the subtitles.
DEFAULT_TOKEN_LIFETIME_S = 7 * DAY_S
MAX_TOKEN_LIFETIME_S = 366 * DAY_S
PERSON_ID_LENGTH = 20


class InvitationRequest(Struct, forbid_unknown_fields=True):
    """The claims of the token to issue."""

    role: TokenRole
    person: Name | None = None
    name: Label | None = None
    lifetime_s: Annotated[int, Meta(ge=1, le=MAX_TOKEN_LIFETIME_S)] = DEFAULT_TOKEN_LIFETIME_S


class Invitation(Struct):
    """A token for a meeting, with the page's URL and that URL's QR code as a data URI."""

    meeting: str
    token: str
    url: str
    qr: str


class JoinRequest(Struct):
    """`secret` is a random value that a browser stores. It identifies a person across meetings."""

    secret: Annotated[str, Meta(min_length=16, max_length=200)]


class JoinResponse(Struct):
    """A personal token. `viewer_token` is read-only and anonymous, so it is safe to share."""

    token: str
    viewer_token: str
    role: TokenRole
    person: str
    name: str | None
    meeting: Meeting


async def create_invitation(context: RequestContext[None, InvitationRequest]) -> Invitation:
    """Issue a token and a link. The token expires no later than the caller's own."""
    person = context.body.person
    if person and not context.principal.is_service:
        message = f"person={person!r} grants access to private hints, so it requires an API key"
        raise ApiError(HTTPStatus.FORBIDDEN, message)
    return build_invitation(context, context.get_meeting().meeting, context.body)


async def join_meeting(context: RequestContext[None, JoinRequest]) -> JoinResponse:
    """Exchange the token of a link, which many people may share, for a personal token."""
    caller = context.principal
    meeting = context.get_meeting()
    role = "host" if caller.role == "service" else caller.role
    person = caller.person or _derive_person_id(caller.tenant, context.body.secret)
    lifetime_s = MAX_TOKEN_LIFETIME_S if caller.expires_s else DEFAULT_TOKEN_LIFETIME_S
    participant = replace(
        caller,
        role=role,
        meeting=meeting.meeting,
        person=person,
        expires_s=compute_expiry_s(lifetime_s, caller.expires_s),
    )
    anonymous_viewer = replace(participant, role="viewer", person=None, name=None)
    authenticator = context.gateway.authenticator
    return JoinResponse(
        token=authenticator.sign_token(participant),
        viewer_token=authenticator.sign_token(anonymous_viewer),
        role=role,
        person=person,
        name=caller.name,
        meeting=meeting,
    )


def build_invitation(
    context: RequestContext, meeting_name: str, claims: InvitationRequest
) -> Invitation:
    """Sign a token with `claims` in the caller's tenant, and build its URL and QR code."""
    invitee = Principal(
        tenant=context.principal.tenant,
        role=claims.role,
        meeting=meeting_name,
        person=claims.person,
        name=claims.name,
        expires_s=compute_expiry_s(claims.lifetime_s, context.principal.expires_s),
    )
    token = context.gateway.authenticator.sign_token(invitee)
    base_url = context.gateway.public_url or _infer_base_url(context.request)
    url = build_invitation_url(base_url, meeting_name, token)
    qr_data_uri = segno.make_qr(url).svg_data_uri(light="#fff", omitsize=True)
    return Invitation(meeting=meeting_name, token=token, url=url, qr=qr_data_uri)


def _infer_base_url(request: web.Request) -> str:
    # Behind a proxy that terminates TLS, only the `Origin` header has the public scheme.
    origin = request.headers.get("Origin", "")
    if origin.endswith(f"//{request.host}"):
        return origin
    return f"{request.scheme}://{request.host}"


def _derive_person_id(tenant: str, device_secret: str) -> str:
    """Return an ID that is stable within `tenant` and does not reveal `device_secret`."""
    digest = hashlib.sha256(f"{tenant}/{device_secret}".encode()).hexdigest()
    return digest[:PERSON_ID_LENGTH]
