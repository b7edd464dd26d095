"""Parsing of Jitsi Videobridge messages."""

import json

from hypothesis import example, given, strategies

from surtitle.errors import InvalidEventError
from surtitle.gateway.ingest.jitsi import parse_bridge_message

FIELD_NAMES = ["event", "media", "start", "tag", "chunk", "timestamp", "payload"]
JSON_VALUES = strategies.recursive(
    strategies.none() | strategies.integers() | strategies.text(max_size=5),
    lambda values: strategies.dictionaries(strategies.sampled_from(FIELD_NAMES), values),
)


@given(JSON_VALUES)
@example({"event": "ping"})
def test_parse_bridge_message_returns_message_or_explains_error_for_any_json(json_value):
    try:
        message = parse_bridge_message(json.dumps(json_value))
    except InvalidEventError as error:
        assert str(error).startswith("not a Videobridge event: ")
    else:
        assert isinstance(message.event, str)
        assert message.event == json_value["event"]


def test_parse_bridge_message_decodes_string_encoded_fields():
    media_fields = {"tag": "one-a0", "chunk": "7", "timestamp": "960", "payload": "AQI="}
    media = parse_bridge_message(json.dumps({"event": "media", "media": media_fields})).media
    assert media.chunk == 7
    assert media.timestamp == 960
    assert media.payload == b"\x01\x02"
