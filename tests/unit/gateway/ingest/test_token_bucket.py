"""The delays that a token bucket imposes on a sender."""

from surtitle.gateway.ingest.token_bucket import TokenBucket


def test_consume_returns_delay_once_burst_is_exhausted():
    bucket = TokenBucket(rate_per_s=10, capacity=100)
    delays_s = [bucket.consume_tokens(50, now_s) for now_s in (0, 0, 0, 5)]
    assert delays_s == [0, 0, 5, 5]


def test_consume_after_long_idle_period_is_limited_to_capacity():
    bucket = TokenBucket(rate_per_s=10, capacity=100)
    bucket.consume_tokens(200, now_s=0)
    assert bucket.consume_tokens(130, now_s=1000) == 3
