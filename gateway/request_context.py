"""The argument of every route handler."""

from dataclasses import dataclass
from http import HTTPStatus

from aiohttp import web

from surtitle.gateway.auth import Principal
from surtitle.gateway.context import GatewayContext
from surtitle.gateway.errors import ApiError
from surtitle.schemas.events import Meeting
from surtitle.schemas.validation import validate_fields


@dataclass(frozen=True)
class RequestContext[QueryT = object, BodyT = object]:
    """An authorized request, with its query and body validated as the types in its `Route`."""

    request: web.Request
    gateway: GatewayContext
    principal: Principal
    query: QueryT
    body: BodyT

    @property
    def meeting_name(self) -> str | None:
        """The `meeting` path parameter, or None if the route has none."""
        return self.request.match_info.get("meeting")

    def get_meeting(self) -> Meeting:
        """Return the current settings of the meeting in the path, or the default settings."""
        meeting = validate_fields(Meeting, tenant=self.principal.tenant, meeting=self.meeting_name)
        return self.gateway.views.settings.get_meeting(meeting)

    def require_person(self) -> str:
        """Return the caller's person ID. Raise 403 if the credential has none."""
        if not self.principal.person:
            message = "this route is private: it requires a token with a `sub` claim"
            raise ApiError(HTTPStatus.FORBIDDEN, message)
        return self.principal.person
