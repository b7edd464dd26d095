"""Admission, scheduling and error isolation in the ASR stage, with a fake model."""

import pytest
from msgspec.structs import replace

from surtitle.audio.pcm import SAMPLE_RATE
from surtitle.schemas.events import LoadReport, Meeting, Status, Update
from surtitle.schemas.tenants import TenantConfig
from surtitle.streams.views.registry import Views
from tests.support.events import EPOCH_MS
from tests.support.scripted_asr_stage import (
    get_committed_words,
    start_scripted_stage,
    wait_until_released,
)
from tests.support.scripted_speech import WORD_MS, Difficulty, Script, ScriptedRecognizer

# A pass of 150 ms gives a capacity of 6 speakers.
OVERLOAD_JOB_MS = 150
OVERLOAD_CAPACITY = 6
MAX_ADMITTED_TRACK_COUNT = 8
OVERLOAD_FRAME_MS = 200
OVERLOAD_DURATION_S = 20
OVERLOAD_TRACK_NAMES = [str(index) for index in range(3 * OVERLOAD_CAPACITY)]
EXPECTED_RETRY_AFTER_MS = 5000
CONTINUOUS_SPEECH_DURATION_S = 3600
# A script of this duration is repeated, so that its frames are built once.
REPEATED_DURATION_S = 30
# More frames of 1 s than one utterance spans.
RETAINED_FRAME_LIMIT = 25
BURST_DURATION_S = 200


def make_script(duration_s):
    """Return speech without a pause. It is a prefix of every longer script."""
    return Script().add_phrase(duration_s * 1000 // WORD_MS)


def make_speech_frames(duration_s, frame_ms=40, **options):
    return make_script(duration_s).make_frames(frame_ms, **options)


def start_stage(views=None, **options):
    model = ScriptedRecognizer("model", make_script(BURST_DURATION_S))
    return start_scripted_stage([model], views, **options)


def get_transcribed_tracks(driver):
    return {update.track for update in driver.get_events(Update)}


def measure_update_delays_ms(*concurrent_tracks, burst_frames=()):
    """Return the delay of each update of a reference track that competes with the given frames."""
    driver = start_stage()
    for frame in burst_frames:
        driver.send(frame)
    driver.play(make_speech_frames(4, track="reference"), *concurrent_tracks)
    driver.advance(1000)
    delays_ms = []
    for sent_at_ms, event in driver.timed_events:
        if isinstance(event, Update) and event.track == "reference":
            delays_ms.append(sent_at_ms - event.end_ms)
    return delays_ms


@pytest.fixture(scope="module")
def overloaded_driver():
    """A stage that has received 20 s of speech from three times as many tracks as its capacity."""
    driver = start_stage(job_ms=OVERLOAD_JOB_MS)
    tracks = [
        make_speech_frames(OVERLOAD_DURATION_S, OVERLOAD_FRAME_MS, track=name)
        for name in OVERLOAD_TRACK_NAMES
    ]
    driver.play(*tracks, frame_ms=OVERLOAD_FRAME_MS)
    driver.advance(3000)
    return driver


@pytest.fixture(scope="module")
def multi_tenant_driver():
    """A stage with a capacity of 4 at which 9 tracks, named by index, start speaking in order."""
    tenant_configs = {
        "small": TenantConfig(max_speakers=1),
        "low": TenantConfig(priority="low"),
        "high": TenantConfig(priority="high"),
    }
    tenants = ["small", "small", "default", "default", "low", "default", "default", "high", "high"]
    tracks = [
        make_speech_frames(1, tenant=tenant, track=str(index))
        for index, tenant in enumerate(tenants)
    ]
    driver = start_stage(Views(tenant_configs), max_speakers=4)
    driver.play(*tracks)
    return driver


@pytest.fixture(scope="module")
def model_error_driver():
    """A stage whose model has failed on the track "failing" but not on the track "healthy"."""
    script = make_script(3)
    healthy_track = script.make_frames(track="healthy")
    script.add_phrase(10, difficulty=Difficulty.RAISES)
    failing_track = script.make_frames(track="failing")[len(healthy_track) :]
    driver = start_scripted_stage([ScriptedRecognizer("model", script)])
    driver.play(failing_track, healthy_track)
    driver.advance(1000)
    return driver


@pytest.fixture(scope="module")
def continuous_speech_driver():
    """A stage that has received one hour of speech without a pause."""
    frames = make_speech_frames(REPEATED_DURATION_S, frame_ms=1000, ends_track=False)
    driver = start_stage()
    for elapsed_s in range(CONTINUOUS_SPEECH_DURATION_S):
        driver.advance(1000)
        frame = frames[elapsed_s % REPEATED_DURATION_S]
        driver.send(replace(frame, offset=elapsed_s * SAMPLE_RATE))
    return driver


def test_overload_admits_tracks_up_to_capacity(overloaded_driver):
    admitted_count = len(get_transcribed_tracks(overloaded_driver))
    assert OVERLOAD_CAPACITY <= admitted_count <= MAX_ADMITTED_TRACK_COUNT


def test_overload_refuses_other_tracks_with_retry_delay(overloaded_driver):
    refusals = overloaded_driver.get_events(Status)
    expected_tracks = set(OVERLOAD_TRACK_NAMES) - get_transcribed_tracks(overloaded_driver)
    assert {status.track for status in refusals} == expected_tracks
    assert refusals
    for status in refusals:
        assert status.kind == "refused"
        assert status.retry_after_ms == EXPECTED_RETRY_AFTER_MS


def test_overload_keeps_tentative_delay_below_one_second(overloaded_driver):
    delays_ms = []
    for sent_at_ms, event in overloaded_driver.timed_events:
        if isinstance(event, Update) and event.tentative:
            delays_ms.append(sent_at_ms - event.end_ms)
    assert max(delays_ms) < 1000


def test_overload_loses_no_words_of_admitted_tracks(overloaded_driver):
    for track in get_transcribed_tracks(overloaded_driver):
        words = overloaded_driver.get_text(track).split()
        assert words == [word.text.strip() for word in make_script(OVERLOAD_DURATION_S).words]


def test_overload_releases_all_records(overloaded_driver):
    assert overloaded_driver.retained_count == 0


def test_admission_selects_tracks_by_tenant_policy(multi_tenant_driver):
    assert get_transcribed_tracks(multi_tenant_driver) == {"0", "2", "3", "5", "7"}


def test_quota_refusal_message_names_quota(multi_tenant_driver):
    assert "quota of 1" in multi_tenant_driver.get_events(Status)[0].message


def test_quota_counts_speakers_on_other_workers():
    views = Views({"*": TenantConfig(max_speakers=2)})
    report = LoadReport(
        stage="asr",
        worker="other",
        at_ms=0,
        level=3,
        lag_messages=0,
        lag_ms=0,
        speakers={"default": 2},
    )
    views.apply(report, EPOCH_MS)
    driver = start_stage(views)
    driver.play(make_speech_frames(1))
    assert [status.kind for status in driver.get_events(Status)] == ["refused"]


def test_speech_in_ended_meeting_is_refused():
    views = Views()
    views.apply(Meeting(meeting="m", ended=True), 0)
    driver = start_stage(views)
    driver.play(make_speech_frames(1))
    assert [status.message for status in driver.get_events(Status)] == ["the meeting has ended"]


def test_model_error_does_not_affect_other_track(model_error_driver):
    assert get_transcribed_tracks(model_error_driver) == {"healthy"}


def test_model_error_reports_gap_for_failing_track(model_error_driver):
    statuses = model_error_driver.get_events(Status)
    assert {(status.kind, status.track) for status in statuses} == {("gap", "failing")}


def test_model_error_releases_all_records(model_error_driver):
    assert model_error_driver.retained_count == 0


def test_silent_track_does_not_delay_other_track():
    silent_track = Script().add_pause(4000).make_frames(track="silent")
    assert measure_update_delays_ms(silent_track) == measure_update_delays_ms()


def test_audio_burst_at_most_doubles_delay_of_other_track():
    burst_frames = make_speech_frames(BURST_DURATION_S, frame_ms=1000, track="burst")
    baseline_delay_ms = max(measure_update_delays_ms())
    assert max(measure_update_delays_ms(burst_frames=burst_frames)) <= 2 * baseline_delay_ms


def test_continuous_speech_retains_only_open_utterance(continuous_speech_driver):
    assert continuous_speech_driver.retained_count < RETAINED_FRAME_LIMIT


def test_continuous_speech_loses_no_words(continuous_speech_driver):
    expected_count = CONTINUOUS_SPEECH_DURATION_S * 1000 // WORD_MS
    assert len(continuous_speech_driver.get_words()) == pytest.approx(expected_count, abs=20)


def test_backlog_beyond_backpressure_limit_loses_no_words():
    script = Script()
    for language in ("en", "de") * 50:
        script.add_phrase(10, language).add_pause(300)
    driver = start_scripted_stage([ScriptedRecognizer("model", script)])
    frames = script.make_frames(frame_ms=10_000)
    for frame in frames:
        driver.send(frame)
    assert len(driver.handles) < len(frames)
    wait_until_released(driver)
    assert get_committed_words(driver.events) == script.get_expected_words()
