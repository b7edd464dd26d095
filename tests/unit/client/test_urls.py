"""The gateway URL that the client derives from the settings."""

import pytest

from surtitle.client.urls import get_gateway_url
from surtitle.settings import Settings


@pytest.mark.parametrize(
    ("settings", "expected_url"),
    [
        ({}, "http://127.0.0.1:8000"),
        ({"host": "0.0.0.0", "port": 9000}, "http://127.0.0.1:9000"),
        ({"host": "::"}, "http://[::1]:8000"),
        ({"url": "gateway.invalid:81"}, "http://gateway.invalid:81"),
        ({"url": "https://gateway.invalid/", "port": 9000}, "https://gateway.invalid"),
    ],
)
def test_gateway_url_is_derived_from_settings(settings, expected_url):
    assert get_gateway_url(Settings(**settings)) == expected_url
