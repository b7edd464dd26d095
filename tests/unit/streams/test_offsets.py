"""Property tests of the offset tracker. The Hypothesis profile makes them deterministic."""

from hypothesis import given
from hypothesis import strategies as st

from surtitle.streams.offsets import OffsetTracker, TopicPartition, TrackedRecord
from surtitle.streams.stage import RecordHandle

PARTITION = TopicPartition("audio", 0)
PARTITIONS = [PARTITION, TopicPartition("audio", 1), TopicPartition("tokens", 0)]
START_OFFSET = 100

RECORD_PARTITIONS = st.lists(st.sampled_from(PARTITIONS), max_size=40)


def add_record(tracker, partition, offset, *, is_retained):
    record = TrackedRecord(partition, offset, None, RecordHandle())
    if is_retained:
        record.handle.retain()
    tracker.add_record(record)
    return record


def create_tracker_with_retained_records(record_partitions):
    """Return a tracker and its records, one for each entry of `record_partitions`."""
    tracker = OffsetTracker(dict.fromkeys(PARTITIONS, START_OFFSET))
    records = [
        add_record(tracker, partition, tracker.read_offsets[partition], is_retained=True)
        for partition in record_partitions
    ]
    return tracker, records


def compute_low_watermark(tracker, records, partition):
    """Return the first retained offset of `partition`, or else its read offset."""
    retained_offsets = [
        record.offset
        for record in records
        if record.partition == partition and record.handle.is_retained
    ]
    return min(retained_offsets, default=tracker.read_offsets[partition])


@given(st.lists(st.booleans()))
def test_pop_released_records_stops_at_first_retained_record(retained_flags):
    tracker = OffsetTracker()
    for offset, is_retained in enumerate(retained_flags):
        add_record(tracker, PARTITION, offset, is_retained=is_retained)
    expected_count = len(retained_flags)
    if any(retained_flags):
        expected_count = retained_flags.index(True)
    assert len(tracker.pop_released_records()) == expected_count


@given(RECORD_PARTITIONS, st.data())
def test_committable_offset_equals_low_watermark_for_any_release_order(record_partitions, data):
    tracker, records = create_tracker_with_retained_records(record_partitions)
    for record in data.draw(st.permutations(records)):
        record.handle.release()
        tracker.mark_committable(tracker.pop_released_records())
        for partition in PARTITIONS:
            committable_offset = tracker.committable_offsets.get(partition, START_OFFSET)
            assert committable_offset == compute_low_watermark(tracker, records, partition)


@given(RECORD_PARTITIONS, st.data())
def test_uncommitted_ranges_contain_every_retained_record(record_partitions, data):
    tracker, records = create_tracker_with_retained_records(record_partitions)
    for record in records:
        if data.draw(st.booleans()):
            record.handle.release()
    tracker.mark_committable(tracker.pop_released_records())
    for partition, offset_range in tracker.get_uncommitted_ranges().items():
        low_watermark = compute_low_watermark(tracker, records, partition)
        assert offset_range == range(low_watermark, tracker.read_offsets[partition])


@given(st.permutations(range(8)))
def test_committable_offset_never_decreases_when_batches_are_marked_out_of_order(batch_order):
    tracker = OffsetTracker()
    batches = []
    for offset in range(len(batch_order)):
        add_record(tracker, PARTITION, offset, is_retained=False)
        batches.append(tracker.pop_released_records())
    committable_offsets = []
    for batch_index in batch_order:
        tracker.mark_committable(batches[batch_index])
        committable_offsets.append(tracker.committable_offsets[PARTITION])
    assert committable_offsets == sorted(committable_offsets)


def test_released_record_is_uncommitted_until_marked_committable():
    tracker = OffsetTracker({PARTITION: 7})
    add_record(tracker, PARTITION, 7, is_retained=False)
    tracker.pop_released_records()
    assert tracker.committable_offsets == {}
    assert tracker.get_uncommitted_ranges() == {PARTITION: range(7, 8)}
