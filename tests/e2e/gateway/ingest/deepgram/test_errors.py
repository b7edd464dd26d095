"""The errors of `/v1/listen` for invalid options and messages."""

from http import HTTPStatus

import aiohttp
import pytest

from tests.support.deepgram import CLOSE_STREAM, PCM_QUERY, exchange_messages

# About 10 kB that match no container format.
HEADERLESS_AUDIO = bytes(range(256)) * 40


@pytest.mark.parametrize(
    ("invalid_options", "expected_reason"),
    [
        ({"language": "klingonese"}, "unknown language"),
        ({"sample_rate": 12}, "rate"),
        ({"sample_rate": "fast"}, "sample_rate"),
        ({"encoding": "amr-nb"}, "encoding"),
        ({"redact": "pci"}, "not supported: redact"),
        ({"meeting": "a/b"}, "meeting"),
    ],
)
async def test_invalid_option_fails_handshake_with_reason(
    embedded_server, invalid_options, expected_reason
):
    query = PCM_QUERY | invalid_options
    with pytest.raises(aiohttp.WSServerHandshakeError) as error_info:
        await exchange_messages(embedded_server, [], **query)
    assert error_info.value.status == HTTPStatus.BAD_REQUEST
    assert expected_reason in error_info.value.headers["dg-error"]


@pytest.mark.parametrize(
    ("messages", "query", "expected_reason"),
    [
        (["{nonsense"], PCM_QUERY, "JSON is malformed"),
        (['{"type": "Flush"}'], PCM_QUERY, "Flush"),
        ([HEADERLESS_AUDIO, CLOSE_STREAM], {}, "set encoding and sample_rate"),
        ([b"ffconcat version 1.0\nfile other.wav\n", CLOSE_STREAM], {}, "cannot decode"),
    ],
)
async def test_invalid_message_closes_websocket_with_reason(
    embedded_server, messages, query, expected_reason
):
    (error,) = await exchange_messages(embedded_server, messages, **query)
    assert expected_reason in error["description"]
