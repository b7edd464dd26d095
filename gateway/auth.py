"""Authentication and authorization: API keys for services, and signed JWTs for people."""

import hmac
import ipaddress
import secrets
import time
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Literal
from urllib.parse import SplitResult, urlencode, urlsplit

import jwt
import msgspec
from aiohttp import web

from surtitle.errors import SurtitleError
from surtitle.gateway.errors import ApiError
from surtitle.schemas.events import Label, Name
from surtitle.schemas.tenants import DEFAULT_TENANT

type TokenRole = Literal["viewer", "speaker", "host"]
type Role = Literal["viewer", "speaker", "host", "service"]

# In ascending order of privilege: a role has the permissions of all the roles before it.
ROLES: tuple[Role, ...] = ("viewer", "speaker", "host", "service")
JWT_ALGORITHM = "HS256"
# A JWT is `header.payload.signature`.
JWT_SEPARATOR_COUNT = 2
# An open gateway grants every local caller full access. Its tokens only identify the caller, so
# their signing key need not be secret.
OPEN_GATEWAY_SECRET = "this gateway is open to its own machine"


class Principal(msgspec.Struct, omit_defaults=True):
    """An authenticated caller. The fields are also the claims of a token."""

    tenant: Name
    role: Role
    meeting: Name | None = None
    person: Name | None = msgspec.field(default=None, name="sub")
    name: Label | None = None
    expires_s: float | None = msgspec.field(default=None, name="exp")

    @property
    def is_service(self) -> bool:
        """Whether the caller has full access to its tenant, as the holder of an API key has."""
        return self.role == "service"


class Authenticator:
    """Verifies the credentials of requests, and signs tokens.

    Without any key or secret the gateway is open: it serves local callers, and no others.
    `origins` lists the other web origins whose pages may call the gateway.
    """

    def __init__(
        self,
        api_keys: Mapping[str, str],
        operator_key: str | None,
        secret: str | None,
        origins: Sequence[str],
    ) -> None:
        self.origins = origins
        self.is_open = not (api_keys or operator_key or secret)
        self._api_keys = api_keys
        self._operator_key = operator_key
        if not secret:
            secret = OPEN_GATEWAY_SECRET if self.is_open else secrets.token_hex()
        self._signing_key = _load_signing_key(secret)

    def sign_token(self, principal: Principal) -> str:
        """Return a JWT whose claims are the fields of `principal`."""
        return jwt.encode(msgspec.to_builtins(principal), self._signing_key, JWT_ALGORITHM)

    def authenticate(self, request: web.Request) -> Principal:
        """Identify the caller by an API key or a token."""
        if self.is_open:
            self._require_local_request(request)
        credential = _get_header_credential(request)
        for tenant, api_key in self._api_keys.items():
            if _matches_key(credential, api_key):
                return Principal(tenant, "service")
        # LiveKit cannot send headers, so a token is also accepted in the URL. An API key is not.
        token = credential or request.query.get("token", "")
        if token.count(".") == JWT_SEPARATOR_COUNT:
            return self._verify_token(token)
        if self.is_open:
            return Principal(DEFAULT_TENANT, "service")
        raise ApiError(
            HTTPStatus.UNAUTHORIZED, "send an API key or a token, as `Authorization: Bearer KEY`"
        )

    def authenticate_operator(self, request: web.Request) -> Principal:
        """Require the operator's key, or a local request if the gateway is open."""
        credential = _get_header_credential(request)
        if self.is_open:
            self._require_local_request(request)
        elif not self._operator_key or not _matches_key(credential, self._operator_key):
            raise ApiError(HTTPStatus.UNAUTHORIZED, "this route requires the operator's key")
        return Principal(DEFAULT_TENANT, "service")

    def _verify_token(self, token: str) -> Principal:
        """Return the claims of `token`. Raise 401 if it is invalid, expired or for a service."""
        options: jwt.types.Options = {"require": ["exp", "meeting"]}
        try:
            claims = jwt.decode(token, self._signing_key, [JWT_ALGORITHM], options)
            principal = msgspec.convert(claims, Principal)
        except jwt.ExpiredSignatureError:
            message = "the token has expired: ask the host for a new link"
            raise ApiError(HTTPStatus.UNAUTHORIZED, message) from None
        except jwt.InvalidTokenError, msgspec.ValidationError, UnicodeError:
            raise ApiError(
                HTTPStatus.UNAUTHORIZED, "the token is not valid: request a new one"
            ) from None
        if principal.is_service:
            message = "the token's role must be viewer, speaker or host, not 'service'"
            raise ApiError(HTTPStatus.UNAUTHORIZED, message)
        return principal

    def _require_local_request(self, request: web.Request) -> None:
        """Protect an open gateway against DNS rebinding and cross-site requests."""
        hostname = _split_header_url("Host", f"//{request.host}").hostname
        if not is_loopback(hostname):
            message = f"without a secret the gateway serves only localhost, not Host {hostname!r}"
            raise ApiError(HTTPStatus.FORBIDDEN, message)
        origin = request.headers.get("Origin")
        if not origin or _split_header_url("Origin", origin).netloc == request.host:
            return
        if origin not in self.origins:
            message = f"Origin {origin!r} is not listed in the `origins` setting"
            raise ApiError(HTTPStatus.FORBIDDEN, message)


def _split_header_url(header_name: str, url: str) -> SplitResult:
    try:
        return urlsplit(url)
    except ValueError:
        message = f"the {header_name} header is not a valid address: {url!r}"
        raise ApiError(HTTPStatus.FORBIDDEN, message) from None


def require_role(principal: Principal, min_role: Role, meeting: str | None) -> None:
    """Raise 403 unless `principal` has at least `min_role`, in `meeting` if one is given."""
    if not principal.is_service and meeting not in (None, principal.meeting):
        message = f"the token is for meeting {principal.meeting!r}, not {meeting!r}"
        raise ApiError(HTTPStatus.FORBIDDEN, message)
    if ROLES.index(principal.role) >= ROLES.index(min_role):
        return
    if min_role == "service":
        raise ApiError(HTTPStatus.FORBIDDEN, "this request requires an API key, not a token")
    message = f"this request requires the role {min_role!r}, but the token has {principal.role!r}"
    raise ApiError(HTTPStatus.FORBIDDEN, message)


def require_own_identity(principal: Principal, person: str | None) -> None:
    """Raise 403 if the holder of a token names a `person` other than the token's subject."""
    if not principal.is_service and person not in (None, principal.person):
        message = f"person={person!r} is not the token's subject, so it requires an API key"
        raise ApiError(HTTPStatus.FORBIDDEN, message)


def compute_expiry_s(lifetime_s: int, not_after_s: float | None = None) -> int:
    """Return the Unix time `lifetime_s` from now, limited to `not_after_s`."""
    expiry_s = time.time() + lifetime_s
    if not_after_s:
        expiry_s = min(expiry_s, not_after_s)
    return int(expiry_s)


def build_invitation_url(base_url: str, meeting: str, token: str) -> str:
    """Return the URL of a meeting's page.

    The token is in the fragment, which browsers do not send, so no proxy can log it.
    """
    query = urlencode({"meeting": meeting})
    return f"{base_url.rstrip('/')}/?{query}#token={token}"


def is_loopback(host: str | None) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address."""
    if host == "localhost":
        return True
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _load_signing_key(secret: str) -> jwt.Key:
    """Return the HMAC key for `secret`.

    `jwt.Key.load` rejects a public key, with which anyone could sign tokens.
    """
    try:
        return jwt.Key.load(secret, JWT_ALGORITHM)
    except jwt.InvalidKeyError:
        raise SurtitleError(
            f"`secret` must be a random string for {JWT_ALGORITHM}, "
            "not an asymmetric key, a certificate or a JWK"
        ) from None


def _get_header_credential(request: web.Request) -> str:
    """Return the API key or token in the request's headers, or an empty string."""
    _scheme, _, credential = request.headers.get("Authorization", "").partition(" ")
    if not credential:
        # A browser cannot set headers on a WebSocket, so it offers the subprotocols `token, KEY`.
        subprotocols = request.headers.get("Sec-WebSocket-Protocol", "")
        _scheme, _, credential = subprotocols.partition(",")
    return credential.strip()


def _matches_key(credential: str, key: str) -> bool:
    """Compare in constant time, so that the response time does not reveal a prefix of `key`."""
    return hmac.compare_digest(credential.encode(errors="replace"), key.encode())
