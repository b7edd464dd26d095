"""A property test of erasures that race with the periodic saving of coaching profiles."""

from hypothesis import given, strategies
from msgspec.structs import replace

from surtitle.agents.feedback.stage import PROFILE_SAVE_INTERVAL_MS
from surtitle.schemas.coaching import Profile
from surtitle.schemas.events import Erasure
from surtitle.streams.views.registry import Views
from tests.support.coaching import HESITANT_LINE, create_feedback_stage, make_annotated_utterance
from tests.support.events import EPOCH_MS
from tests.support.stage_driver import StageDriver

ERASED_MEETING = "erased"
KEPT_MEETING = "kept"


def send_utterance(driver, meeting, person):
    utterance = make_annotated_utterance(HESITANT_LINE, EPOCH_MS, person=person)
    driver.send(replace(utterance, meeting=meeting))


def apply_saved_profiles(driver, views):
    for profile in driver.get_events(Profile):
        views.apply(profile, 0)


def get_saved_meetings_by_person(driver):
    """Return the meetings in the most recently saved profile of each person."""
    meetings_by_person = {}
    for profile in driver.get_events(Profile):
        meetings_by_person[profile.person] = [stats.meeting for stats in profile.tallies]
    return meetings_by_person


@given(
    erasure_delay_ms=strategies.integers(0, 2 * PROFILE_SAVE_INTERVAL_MS),
    erased_person=strategies.sampled_from(["a", None]),
    is_view_current=strategies.booleans(),
)
def test_saved_profiles_exclude_erased_meeting_at_any_timing(
    erasure_delay_ms, erased_person, is_view_current
):
    views = Views()
    driver = StageDriver(create_feedback_stage(views))
    send_utterance(driver, KEPT_MEETING, "b")
    driver.advance(PROFILE_SAVE_INTERVAL_MS)
    apply_saved_profiles(driver, views)
    send_utterance(driver, ERASED_MEETING, "a")
    send_utterance(driver, ERASED_MEETING, "b")
    driver.advance(erasure_delay_ms)
    if is_view_current:
        apply_saved_profiles(driver, views)

    driver.send(Erasure(meeting=ERASED_MEETING, at_ms=driver.now_ms, person=erased_person))
    driver.advance(PROFILE_SAVE_INTERVAL_MS)

    expected_meetings_by_person = {"a": [], "b": [KEPT_MEETING]}
    if erased_person == "a":
        expected_meetings_by_person["b"].append(ERASED_MEETING)
    assert get_saved_meetings_by_person(driver) == expected_meetings_by_person
