"""The choice of the local address for a WHIP session's media."""

from surtitle.gateway.ingest.whip import select_media_address


def test_select_media_address_on_open_gateway_stays_on_loopback():
    assert select_media_address("127.0.0.1", None, is_open=True) == "127.0.0.1"


def test_select_media_address_behind_local_proxy_selects_all_addresses():
    assert select_media_address("127.0.0.1", None, is_open=False) is None


def test_select_media_address_for_direct_request_selects_its_local_address():
    assert select_media_address("192.0.2.1", "203.0.113.1", is_open=False) == "192.0.2.1"
