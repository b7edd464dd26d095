"""Fuzzing of the RTP parser."""

from hypothesis import given, strategies

from surtitle.gateway.ingest.rtp import parse_rtp_packet

HEADER_PREFIXES = [
    b"",
    b"\x80\x6f",  # Version 2.
    b"\x90\x6f",  # With a header extension.
    b"\xbf\x00",  # With padding, a header extension and 15 CSRCs.
]


@given(strategies.sampled_from(HEADER_PREFIXES), strategies.binary(max_size=80))
def test_parse_rtp_packet_returns_packet_or_none_for_any_datagram(header_prefix, data):
    packet = parse_rtp_packet(header_prefix + data)
    assert packet is None or len(packet.payload) <= len(data)
