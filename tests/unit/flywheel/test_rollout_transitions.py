"""Tests of the state transitions of a rollout."""

import pytest
from msgspec.structs import replace

from surtitle.flywheel.rollout_transitions import promote_challenger, roll_back
from surtitle.schemas.rollouts import ModelVersion, Rollout

FIRST_VERSION = ModelVersion("model/1", uri="", hashes=(), tokenizer="")
SECOND_VERSION = ModelVersion("model/2", uri="", hashes=(), tokenizer="")


@pytest.fixture
def champion_rollout():
    return promote_challenger(Rollout(task="en>de", challenger=FIRST_VERSION), now_ms=0)


@pytest.fixture
def canary_rollout(champion_rollout):
    return replace(champion_rollout, challenger=SECOND_VERSION, phase="canary")


def test_canary_serves_five_percent_of_meetings(canary_rollout):
    meetings = [f"meeting {index}" for index in range(5000)]

    served_versions = [canary_rollout.get_serving_versions(meeting)[0] for meeting in meetings]

    canary_share = served_versions.count(SECOND_VERSION) / len(meetings)
    assert 0.04 < canary_share < 0.06


def test_roll_back_of_challenger_keeps_champion(canary_rollout):
    assert roll_back(canary_rollout, now_ms=0).champion == FIRST_VERSION


def test_roll_back_of_champion_restores_previous_champion(canary_rollout):
    promoted_rollout = promote_challenger(canary_rollout, now_ms=0)

    assert roll_back(promoted_rollout, now_ms=0).champion == FIRST_VERSION


def test_roll_back_of_first_champion_restores_base_model(champion_rollout):
    assert roll_back(champion_rollout, now_ms=0).get_serving_versions("m") == []
