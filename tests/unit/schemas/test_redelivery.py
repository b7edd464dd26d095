"""At-least-once delivery: redelivered updates do not change any consumer's output."""

from typing import NamedTuple

from hypothesis import given
from hypothesis import strategies as st

from surtitle.agents.subtitles.stage import SubtitlesStage
from surtitle.gateway.ingest.deepgram.options import ListenOptions
from surtitle.gateway.ingest.deepgram.responses import ResponseBuilder
from surtitle.schemas.transcript import text_of
from surtitle.streams.stage import RecordHandle
from surtitle.streams.views.registry import Views
from tests.support.deepgram import get_alternative
from tests.support.events import EPOCH_MS, merge_transcript
from tests.support.texts import BUDGET, WEATHER
from tests.support.updates import make_updates

SECOND_LINE_START_MS = EPOCH_MS + 9000
UPDATES = make_updates(BUDGET) + make_updates(WEATHER, SECOND_LINE_START_MS)
EXPECTED_TEXT = f"{BUDGET} {WEATHER}"
FINAL_REWIND_COUNT = 3


class Fetch(NamedTuple):
    """A consumer's backward seek, and the read that follows it."""

    rewind_count: int
    read_count: int


def simulate_redelivery(fetches):
    """Return what a consumer of `UPDATES` reads if it seeks backwards before each fetch.

    After `fetches`, a final fetch reads to the end.
    """
    final_fetch = Fetch(FINAL_REWIND_COUNT, read_count=len(UPDATES))
    delivered_updates = []
    offset = 0
    for rewind_count, read_count in [*fetches, final_fetch]:
        offset = max(0, offset - rewind_count)
        batch = UPDATES[offset : offset + read_count]
        delivered_updates += batch
        offset += len(batch)
    return delivered_updates


FETCH_SEQUENCES = st.lists(st.builds(Fetch, st.integers(0, 30), st.integers(1, 30)))
REDELIVERED_UPDATES = FETCH_SEQUENCES.map(simulate_redelivery)


@given(REDELIVERED_UPDATES)
def test_transcript_ignores_redelivered_updates(updates):
    lines = merge_transcript(updates).get_lines()

    assert [text_of(line.committed) for line in lines] == [BUDGET, WEATHER]


@given(REDELIVERED_UPDATES)
def test_subtitles_stage_forwards_each_word_once(updates):
    stage = SubtitlesStage(Views().settings)

    forwarded_words = []
    for update in updates:
        for forwarded_update in stage.receive(update, RecordHandle(), now_ms=0):
            forwarded_words += forwarded_update.committed

    assert text_of(forwarded_words) == EXPECTED_TEXT


@given(REDELIVERED_UPDATES)
def test_deepgram_responses_contain_each_word_once(updates):
    response_builder = ResponseBuilder(ListenOptions(), EPOCH_MS)

    transcripts = []
    for update in updates:
        for response in response_builder.build_update_responses(update):
            transcripts.append(get_alternative(response)["transcript"])

    assert " ".join(transcripts) == EXPECTED_TEXT
