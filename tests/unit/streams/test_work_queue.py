"""Tests of the queue in which stages keep pending work."""

from surtitle.streams.work_queue import QueueEntry, WorkQueue


def test_empty_queue_has_no_deadline():
    queue = WorkQueue(max_wait_ms=100)
    assert queue.get_deadline_ms() is None


def test_empty_queue_has_no_lag():
    queue = WorkQueue(max_wait_ms=100)
    assert queue.get_lag_ms(now_ms=5000) == 0


def test_deadline_follows_oldest_item():
    queue = WorkQueue(max_wait_ms=100)
    queue.push("first", now_ms=1000)
    queue.push("second", now_ms=1050)
    assert queue.get_deadline_ms() == 1100
    queue.pop()
    assert queue.get_deadline_ms() == 1150


def test_lag_counts_only_time_past_deadline():
    queue = WorkQueue(max_wait_ms=100)
    queue.push("first", now_ms=1000)
    assert queue.get_lag_ms(now_ms=1050) == 0
    assert queue.get_lag_ms(now_ms=1130) == 30


def test_push_beyond_capacity_overflows_without_dropping_items():
    queue = WorkQueue(capacity=1)
    queue.push("first", now_ms=0)
    assert not queue.is_over_capacity
    queue.push("second", now_ms=0)
    assert queue.is_over_capacity
    assert len(queue) == 2


def test_push_beyond_capacity_with_drops_oldest_discards_oldest_item():
    queue = WorkQueue(capacity=1, drops_oldest=True)
    queue.push("first", now_ms=0)
    queue.push("second", now_ms=5)
    assert queue.pop() == QueueEntry("second", enqueued_at_ms=5)
    assert not queue
