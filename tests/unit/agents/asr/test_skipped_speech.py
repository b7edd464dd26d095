"""Retries and gap statuses for speech that gives no words."""

import pytest

from surtitle.agents.asr.skipped_speech import SKIPPED_SPEECH_MESSAGE
from surtitle.models.recognition.requests import TimedWord
from tests.support.scripted_asr_stage import (
    get_committed_words,
    get_gaps,
    get_line_models,
    make_views,
    transcribe_script,
)
from tests.support.scripted_speech import WORD_MS, Difficulty, Script, ScriptedRecognizer

SKIPPED_WORD_COUNT = 6
TOLERANCE_MS = 250
MUSIC_MS = 120_000
# A pass every 200 ms, and a few retries.
MAX_MUSIC_PASS_COUNT = 620

live_and_recorded = pytest.mark.parametrize("is_live", [True, False], ids=["live", "recording"])


def make_script(difficulty, pause_ms=0, word_count=SKIPPED_WORD_COUNT):
    """Return three phrases, of which the second has `difficulty`."""
    script = Script().add_phrase(8).add_pause(pause_ms)
    script.add_phrase(word_count, difficulty=difficulty)
    return script.add_pause(pause_ms).add_phrase(8)


def make_models(script):
    return [ScriptedRecognizer("best", script), ScriptedRecognizer("next", script, is_robust=True)]


def test_recording_without_skipped_speech_takes_one_pass():
    script = make_script(Difficulty.NONE, pause_ms=1000)
    model = ScriptedRecognizer("model", script)
    driver = transcribe_script(script, [model], is_live=False)
    assert get_committed_words(driver.events) == script.get_expected_words()
    assert len(model.requests) == 1


@live_and_recorded
@pytest.mark.parametrize("pause_ms", [0, 300, 2000])
def test_retry_without_context_recovers_skipped_words(is_live, pause_ms):
    script = make_script(Difficulty.NEEDS_NO_CONTEXT, pause_ms)
    driver = transcribe_script(script, make_models(script), is_live=is_live)
    assert get_committed_words(driver.events) == script.get_expected_words()
    assert set(get_line_models(driver)) == {"best"}
    assert get_gaps(driver) == []


@live_and_recorded
def test_short_segment_without_words_is_retried_without_context(is_live):
    script = make_script(Difficulty.NEEDS_NO_CONTEXT, pause_ms=2000, word_count=1)
    driver = transcribe_script(script, is_live=is_live)
    assert get_committed_words(driver.events) == script.get_expected_words()


def test_retry_request_has_only_skipped_audio():
    script = make_script(Difficulty.NEEDS_NO_CONTEXT)
    model = ScriptedRecognizer("model", script)
    transcribe_script(script, [model], is_live=False)
    assert model.requests[1].forced_word_count == 0
    assert model.requests[1].duration_ms == SKIPPED_WORD_COUNT * WORD_MS


def test_second_retry_uses_next_model_for_one_utterance():
    script = make_script(Difficulty.NEEDS_ROBUST_MODEL, pause_ms=300)
    driver = transcribe_script(script, make_models(script))
    assert get_committed_words(driver.events) == script.get_expected_words()
    assert get_line_models(driver) == ["best", "next", "best"]
    assert get_gaps(driver) == []


@live_and_recorded
@pytest.mark.parametrize("pause_ms", [0, 300, 2000])
def test_failed_retries_report_one_gap(is_live, pause_ms):
    script = make_script(Difficulty.UNINTELLIGIBLE, pause_ms)
    driver = transcribe_script(script, make_models(script), is_live=is_live)
    assert get_committed_words(driver.events) == script.get_expected_words()
    skipped_words = [word for word in script.words if word.difficulty is not Difficulty.NONE]
    (gap,) = get_gaps(driver)
    assert gap.message == SKIPPED_SPEECH_MESSAGE
    assert gap.start_ms <= skipped_words[0].start_ms
    assert gap.end_ms >= skipped_words[-1].end_ms
    for word in driver.get_words():
        assert word.end_ms <= gap.start_ms or word.start_ms >= gap.end_ms


@live_and_recorded
def test_short_wordless_sound_reports_no_gap(is_live):
    script = make_script(Difficulty.UNINTELLIGIBLE, pause_ms=300, word_count=3)
    assert get_gaps(transcribe_script(script, is_live=is_live)) == []


@live_and_recorded
def test_speech_skipped_before_language_change_is_retried(is_live):
    script = make_script(Difficulty.NEEDS_NO_CONTEXT).add_phrase(14, "de")
    driver = transcribe_script(script, is_live=is_live)
    assert get_committed_words(driver.events) == script.get_expected_words()


@live_and_recorded
def test_long_wordless_audio_is_reported_with_bounded_pass_count(is_live):
    script = Script().add_word("", duration_ms=MUSIC_MS, difficulty=Difficulty.UNINTELLIGIBLE)
    script.add_phrase(8)
    model = ScriptedRecognizer("model", script)
    driver = transcribe_script(script, [model], is_live=is_live)
    assert get_committed_words(driver.events) == script.get_expected_words()
    reported_ms = sum(gap.end_ms - gap.start_ms for gap in get_gaps(driver))
    assert reported_ms == pytest.approx(MUSIC_MS, abs=TOLERANCE_MS)
    assert len(model.requests) <= MAX_MUSIC_PASS_COUNT


class TrailingWordRecognizer(ScriptedRecognizer):
    """Hallucinates one word at the end of every incomplete window."""

    def __init__(self, script, word_ms):
        super().__init__("model", script)
        self._word_ms = word_ms

    def transcribe(self, requests):
        (request,) = requests
        (hypothesis,) = super().transcribe(requests)
        end_ms = self.requests[-1].duration_ms
        if not request.is_complete and not hypothesis.words:
            start_ms = max(request.new_words_from_ms, end_ms - self._word_ms)
            hypothesis.words.append(TimedWord(" la", start_ms, end_ms, confidence=0.9))
        return [hypothesis]


@live_and_recorded
@pytest.mark.parametrize("word_ms", [WORD_MS, MUSIC_MS], ids=["short", "stretched"])
def test_word_at_end_of_every_window_does_not_stall_track(is_live, word_ms):
    script = Script().add_word("", duration_ms=40_000, difficulty=Difficulty.UNINTELLIGIBLE)
    script.add_phrase(8)
    model = TrailingWordRecognizer(script, word_ms)
    driver = transcribe_script(script, [model], make_views(["en"]), is_live=is_live)
    assert get_committed_words(driver.events)[-8:] == script.get_expected_words()
