"""Derives the URL of a gateway from the settings."""

from surtitle.settings import DEFAULT_GATEWAY_PORT, Settings

LOOPBACK_BY_WILDCARD_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def build_http_url(host: str, port: int) -> str:
    is_ipv6_address = ":" in host
    if is_ipv6_address:
        return f"http://[{host}]:{port}"
    return f"http://{host}:{port}"


def get_gateway_url(settings: Settings) -> str:
    """Return `settings.url`, or else the URL of `surtitle serve` with the same `settings`."""
    if not settings.url:
        host = LOOPBACK_BY_WILDCARD_ADDRESS.get(settings.host, settings.host)
        return build_http_url(host, settings.port or DEFAULT_GATEWAY_PORT)
    url = settings.url if "://" in settings.url else f"http://{settings.url}"
    return url.rstrip("/")
