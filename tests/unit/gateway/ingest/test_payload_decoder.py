"""Fuzzing of the payload decoder and its loss concealment."""

import pytest
from hypothesis import given, strategies

from surtitle.gateway.ingest.payload_decoder import PayloadDecoder

BYTES_PER_SAMPLE = 2


@pytest.mark.parametrize("codec", ["opus", "pcmu"])
@given(payload=strategies.binary(max_size=80))
def test_concealment_after_any_decodable_payload_has_whole_samples(codec, payload):
    decoder = PayloadDecoder(codec)
    if decoder.decode(payload) is not None:
        assert len(decoder.conceal_lost_packet()) % BYTES_PER_SAMPLE == 0
