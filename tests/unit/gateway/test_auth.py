"""The validation of the signing secret, and the messages of authentication errors."""

from http import HTTPStatus

import pytest
from aiohttp.test_utils import make_mocked_request

from surtitle.errors import SurtitleError
from surtitle.gateway.auth import Authenticator
from surtitle.gateway.errors import ApiError

PUBLIC_KEY = "ssh-ed25519 " + "A" * 68


def create_authenticator(secret):
    return Authenticator(api_keys={}, operator_key=None, secret=secret, origins=[])


def test_public_key_as_secret_is_rejected_without_being_quoted():
    with pytest.raises(SurtitleError, match="`secret` must be a random string") as error_info:
        create_authenticator(PUBLIC_KEY)
    assert PUBLIC_KEY not in str(error_info.value)


@pytest.mark.parametrize("credential", ["unknown-api-key", "header.payload.signature"])
def test_authenticate_omits_invalid_credential_from_error(credential):
    request = make_mocked_request("GET", "/", {"Authorization": f"Bearer {credential}"})
    with pytest.raises(ApiError) as error_info:
        create_authenticator("s" * 32).authenticate(request)
    assert credential not in str(error_info.value)


@pytest.mark.parametrize(("header_name", "value"), [("Host", "["), ("Origin", "http://[")])
def test_open_gateway_rejects_malformed_address_header(header_name, value):
    request = make_mocked_request("GET", "/", {"Host": "localhost", header_name: value})
    with pytest.raises(ApiError) as error_info:
        create_authenticator(secret=None).authenticate(request)
    assert error_info.value.status == HTTPStatus.FORBIDDEN
