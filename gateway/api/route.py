"""A route's declaration, and the authorization and validation that follow from it."""

from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from http import HTTPStatus
from typing import Literal, cast, get_origin

import msgspec
from aiohttp import web
from multidict import MultiMapping

from surtitle.gateway.auth import Principal, Role, require_role
from surtitle.gateway.context import GatewayContext
from surtitle.gateway.errors import ApiError
from surtitle.gateway.request_context import RequestContext
from surtitle.schemas.validation import decode_json, validate_fields


class Method(StrEnum):
    """An HTTP method, or a WebSocket upgrade."""

    GET = "GET"
    POST = "POST"
    PUT = "PUT"
    DELETE = "DELETE"
    WEBSOCKET = "WS"


class MediaType(StrEnum):
    """The media type of a request or response body that has no schema."""

    ANY = "*/*"
    JSON = "application/json"
    SDP = "application/sdp"


@dataclass(frozen=True)
class Route[QueryT, BodyT]:
    """One operation of the API.

    Attributes:
        min_role: The least privileged role that may call the route.
        handler: Returns a response, a value to encode as JSON, or None for status 204. Its
            docstring is the operation's summary in the OpenAPI document.
        query_type: The struct that holds the query parameters.
        body_type: The struct to decode from a JSON body, or the media type of a body that the
            handler receives as bytes.
        response_type: The type or media type of the response, for the OpenAPI document.
    """

    method: Method
    path: str
    min_role: Role | Literal["operator"]
    handler: Callable[[RequestContext[QueryT, BodyT]], Awaitable[object]]
    _: KW_ONLY
    query_type: type[QueryT] | None = None
    body_type: type[BodyT] | MediaType | None = None
    response_type: type | MediaType | None = None

    @property
    def http_method(self) -> Method:
        """The method of the HTTP request: a WebSocket handshake is a GET."""
        return Method.GET if self.method is Method.WEBSOCKET else self.method

    async def handle_request(
        self, gateway: GatewayContext, request: web.Request
    ) -> web.StreamResponse:
        """Authorize and validate `request`, call the handler, and encode its result."""
        meeting_name = request.match_info.get("meeting")
        principal = self._authorize_request(gateway, request, meeting_name)
        # Until the views have loaded, all settings would appear to have their default values.
        if not gateway.views.ready.is_set():
            raise ApiError(HTTPStatus.SERVICE_UNAVAILABLE, "the gateway is starting: retry shortly")
        if self.method is Method.WEBSOCKET and not web.WebSocketResponse().can_prepare(request):
            raise ApiError(HTTPStatus.BAD_REQUEST, f"{self.path} requires a WebSocket handshake")
        if self.http_method is not Method.GET:
            gateway.write_rate_limiter.record_write(principal, meeting_name)
        body = await self._read_body(request)
        query = self._read_query(request)
        result = await self.handler(RequestContext(request, gateway, principal, query, body))
        return _build_response(result)

    def _authorize_request(
        self, gateway: GatewayContext, request: web.Request, meeting_name: str | None
    ) -> Principal:
        if self.min_role == "operator":
            return gateway.authenticator.authenticate_operator(request)
        principal = gateway.authenticator.authenticate(request)
        require_role(principal, self.min_role, meeting_name)
        return principal

    async def _read_body(self, request: web.Request) -> BodyT:
        if self.body_type is None:
            return cast(BodyT, None)
        content = await request.read()
        if isinstance(self.body_type, MediaType):
            return cast(BodyT, content)
        return decode_json(self.body_type, content or b"{}")

    def _read_query(self, request: web.Request) -> QueryT:
        if self.query_type is None:
            return cast(QueryT, None)
        return parse_query(self.query_type, request.query)


def parse_query[QueryT](query_type: type[QueryT], parameters: MultiMapping[str]) -> QueryT:
    """Validate query parameters as the struct `query_type`, ignoring unknown names.

    A tuple field collects the values of a repeated parameter. A list field also splits each
    value at commas. Any other field takes the last value.
    """
    fields: dict[str, object] = {}
    for field in msgspec.structs.fields(cast(type[msgspec.Struct], query_type)):
        values = parameters.getall(field.encode_name, [])
        if not values:
            continue
        if get_origin(field.type) is tuple:
            fields[field.encode_name] = values
        elif field.default_factory is list:
            items = ",".join(values).split(",")
            fields[field.encode_name] = [item for item in items if item]
        else:
            fields[field.encode_name] = values[-1]
    return validate_fields(query_type, **fields)


def _build_response(result: object) -> web.StreamResponse:
    """Convert a handler's return value to a response, as `Route.handler` describes."""
    if isinstance(result, web.StreamResponse):
        return result
    if result is None:
        return web.Response(status=HTTPStatus.NO_CONTENT)
    return web.Response(body=msgspec.json.encode(result), content_type="application/json")
