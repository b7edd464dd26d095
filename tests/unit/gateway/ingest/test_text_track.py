"""Properties of the events that a text track emits for arbitrary timed text."""

from itertools import pairwise

from hypothesis import given, strategies

from surtitle.gateway.ingest.text_track import TextMessage, TextTrack, TimedText
from surtitle.schemas.events import Track, Update
from surtitle.schemas.topics import TOKENS

OFFSETS_MS = strategies.integers(0, 9000)
SEGMENT_STRATEGY = strategies.builds(TimedText, strategies.text(max_size=8), OFFSETS_MS, OFFSETS_MS)
MESSAGE_STRATEGY = strategies.builds(
    TextMessage, words=strategies.lists(SEGMENT_STRATEGY, max_size=4), final=strategies.booleans()
)
MESSAGE_SEQUENCES = strategies.lists(MESSAGE_STRATEGY, max_size=8)


def collect_updates(messages):
    """Return the updates of a track that receives `messages` and is then closed."""
    text_track = TextTrack(Track(meeting="m", track="t"), epoch_ms=1000)
    events = []
    for message in messages:
        events.extend(text_track.process_message(message, default_language="en"))
    events.extend(text_track.close())
    return [event for event in events if isinstance(event, Update)]


@given(MESSAGE_SEQUENCES)
def test_final_updates_pass_schema_validation(messages):
    for update in collect_updates(messages):
        if update.final:
            assert TOKENS.decode(TOKENS.encode(update)) == update


@given(MESSAGE_SEQUENCES)
def test_final_update_ends_before_next_one_starts(messages):
    final_updates = [update for update in collect_updates(messages) if update.final]
    for update, next_update in pairwise(final_updates):
        assert update.utterance < update.end_ms <= next_update.utterance


@given(MESSAGE_SEQUENCES)
def test_every_utterance_gets_final_update(messages):
    updates = collect_updates(messages)
    utterance_ids = {update.utterance for update in updates}
    finalized_utterance_ids = {update.utterance for update in updates if update.final}
    assert finalized_utterance_ids == utterance_ids
