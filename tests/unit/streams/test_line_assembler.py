"""Line assembly and the retention of a line's records."""

from msgspec.structs import replace

from surtitle.schemas.transcript import Line, text_of
from surtitle.streams.line_assembler import LineAssembler, PendingLine
from surtitle.streams.stage import RecordHandle
from tests.support.transcripts import make_line_update

FIRST_UPDATE = make_line_update("Good morning")
SECOND_UPDATE = replace(make_line_update("everyone"), index=2, final=True)


def deliver_update(assembler, update, now_ms=0):
    """Pass `update` to `assembler` as a stage does, and return its pending line or None."""
    pending_line = assembler.get_or_add(PendingLine(Line(update), now_ms))
    if pending_line is not None:
        pending_line.merge(update, RecordHandle(), now_ms)
    return pending_line


def test_updates_of_one_utterance_merge_into_one_line():
    assembler = LineAssembler()

    deliver_update(assembler, FIRST_UPDATE)
    deliver_update(assembler, SECOND_UPDATE)

    (pending_line,) = assembler
    assert text_of(pending_line.line.committed) == "Good morning everyone"


def test_mid_line_update_of_unknown_line_is_skipped():
    assembler = LineAssembler()

    assert deliver_update(assembler, SECOND_UPDATE) is None
    assert len(assembler) == 0


def test_remove_keeps_handles_retained():
    assembler = LineAssembler()
    pending_line = deliver_update(assembler, FIRST_UPDATE)

    assembler.remove(pending_line)

    assert len(assembler) == 0
    assert [handle.is_retained for handle in pending_line.handles] == [True]


def test_release_handles_releases_every_record_of_line():
    assembler = LineAssembler()
    deliver_update(assembler, FIRST_UPDATE)
    pending_line = deliver_update(assembler, SECOND_UPDATE)
    handles = list(pending_line.handles)

    pending_line.release_handles()

    assert [handle.is_retained for handle in handles] == [False, False]


def test_find_opened_before_uses_time_of_first_update():
    assembler = LineAssembler()
    deliver_update(assembler, FIRST_UPDATE, now_ms=100)
    pending_line = deliver_update(assembler, SECOND_UPDATE, now_ms=200)

    assert assembler.find_opened_before(100) == []
    assert assembler.find_opened_before(101) == [pending_line]


def test_find_updated_before_uses_time_of_latest_update():
    assembler = LineAssembler()
    deliver_update(assembler, FIRST_UPDATE, now_ms=100)
    pending_line = deliver_update(assembler, SECOND_UPDATE, now_ms=200)

    assert assembler.find_updated_before(200) == []
    assert assembler.find_updated_before(201) == [pending_line]
