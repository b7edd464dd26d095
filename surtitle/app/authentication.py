"""Configures the gateway's authenticator, for the server and for `surtitle invite`."""

from surtitle.gateway.auth import Authenticator
from surtitle.settings import Settings


def create_authenticator(settings: Settings) -> Authenticator:
    return Authenticator(
        settings.api_keys, settings.operator_key, settings.secret, settings.origins
    )
