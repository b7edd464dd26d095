"""Parsing of query parameters."""

import pytest
from multidict import MultiDict

from surtitle.errors import InvalidEventError
from surtitle.gateway.api.route import parse_query
from surtitle.gateway.ingest.deepgram.options import ListenOptions


def test_parse_query_splits_list_field_at_commas():
    parameters = MultiDict([("language", "en,,de"), ("language", "zh")])
    assert parse_query(ListenOptions, parameters).language == ["en", "de", "zh"]


def test_parse_query_keeps_commas_in_tuple_field():
    parameters = MultiDict([("keyterm", "Acme, Inc."), ("keyterm", "Etat")])
    assert parse_query(ListenOptions, parameters).keyterm == ("Acme, Inc.", "Etat")


def test_parse_query_takes_last_value_of_scalar_field():
    parameters = MultiDict([("channels", "1"), ("channels", "2")])
    assert parse_query(ListenOptions, parameters).channels == 2


def test_parse_query_names_invalid_parameter():
    with pytest.raises(InvalidEventError, match="channels"):
        parse_query(ListenOptions, MultiDict(channels="many"))
