"""The gateway's error type, and its mapping to HTTP error responses."""

from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler

from surtitle.errors import (
    InvalidEventError,
    InvalidFileError,
    StoreError,
    SurtitleError,
    UnknownLanguageError,
)
from surtitle.schemas.tenants import RETRY_AFTER_MS
from surtitle.streams.transport import TransportError

# A header value can quote the request, and clients and proxies reject long header lines.
MAX_HEADER_VALUE_LENGTH = 500
RETRY_AFTER_STATUSES = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)


class ApiError(SurtitleError):
    """A rejected request, with the HTTP status code of its response."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_retryable(self) -> bool:
        """Whether the condition is temporary, so that the client should reconnect later."""
        return self.status == HTTPStatus.SERVICE_UNAVAILABLE


# The message of these errors is sent to the client. Any other exception is an internal error.
REPORTABLE_ERRORS = (
    ApiError,
    InvalidEventError,
    InvalidFileError,
    UnknownLanguageError,
    TransportError,
    StoreError,
)


def to_api_error(error: Exception) -> ApiError:
    """Assign an HTTP status code to one of the `REPORTABLE_ERRORS`."""
    match error:
        case ApiError():
            return error
        case TransportError() | StoreError():
            return ApiError(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        case _:
            return ApiError(HTTPStatus.BAD_REQUEST, str(error))


def escape_header_value(text: str) -> str:
    """Escape the control and non-ASCII characters of `text`, and truncate the result."""
    escaped_text = ascii(text)[1:-1]  # The slice removes the quotes that `ascii` adds.
    return escaped_text[:MAX_HEADER_VALUE_LENGTH]


@web.middleware
async def json_error_middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Convert reportable errors and aiohttp's own 4xx errors to JSON responses."""
    try:
        return await handler(request)
    except REPORTABLE_ERRORS as error:
        return _build_error_response(to_api_error(error))
    except web.HTTPClientError as error:
        return _build_error_response(ApiError(error.status, error.text or error.reason))


def _build_error_response(error: ApiError) -> web.Response:
    # Deepgram's clients read `dg-error`, and most WebSocket clients discard the response body of
    # a failed handshake.
    headers = {"dg-error": escape_header_value(str(error))}
    if error.status in RETRY_AFTER_STATUSES:
        retry_after_s = RETRY_AFTER_MS // 1000
        headers["Retry-After"] = str(retry_after_s)
    return web.json_response({"error": str(error)}, status=error.status, headers=headers)
