"""Interruptions and talk shares."""

import pytest

from surtitle.agents.feedback.turn_taking import TurnTracker
from tests.support.coaching import make_annotated_utterance
from tests.support.texts import BUDGET, STORY


@pytest.fixture(params=["chronological", "reversed"])
def turn_tracker(request):
    """A tracker that has received three overlapping utterances, in either order."""
    utterances = [
        make_annotated_utterance(STORY, 0, person="presenter"),
        make_annotated_utterance(BUDGET, 5000, person="interrupter"),
        make_annotated_utterance("Yes.", 15_000, person="listener"),
    ]
    if request.param == "reversed":
        utterances.reverse()
    tracker = TurnTracker()
    for utterance in utterances:
        tracker.add_utterance(utterance)
    return tracker


def test_overlapping_turn_is_interruption_by_later_speaker(turn_tracker):
    assert len(turn_tracker.get_interruption_times_ms("interrupter")) == 1
    assert not turn_tracker.get_interruption_times_ms("presenter")


def test_backchannel_is_not_interruption(turn_tracker):
    assert not turn_tracker.get_interruption_times_ms("listener")


def test_talk_share_is_fraction_of_total_talk_time(turn_tracker):
    assert turn_tracker.get_talk_share("presenter") == pytest.approx(0.82, abs=0.02)
