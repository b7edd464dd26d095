"""The state that Parakeet keeps between its passes over one stream."""

from surtitle.models.parakeet.features import FRAME_MS
from surtitle.models.recognition.requests import TimedWord
from tests.support.scripted_parakeet import (
    ScriptedStream,
    create_scripted_parakeet,
    join_texts,
    make_request,
)

SCRIPT = [" The", None, " bud", "get", None, " is", None, " ready", "."]
# More frames than any lookahead of the encoder.
LONG_FRAME_COUNT = 100


def test_pass_without_complete_frame_returns_no_words():
    assert ScriptedStream(create_scripted_parakeet(SCRIPT)).run_pass(frame_count=0) == ""


def test_pass_decodes_uncommitted_words_again():
    stream = ScriptedStream(create_scripted_parakeet(SCRIPT))

    assert stream.run_pass(frame_count=3) == " The bud"
    assert stream.run_pass(frame_count=6) == " The budget is"


def test_pass_resumes_after_committed_words():
    stream = ScriptedStream(create_scripted_parakeet(SCRIPT))
    stream.run_pass(frame_count=6, commit_count=2)

    assert stream.run_pass(len(SCRIPT)) == " is ready."


def test_pass_does_not_encode_committed_frames_again():
    model = create_scripted_parakeet(SCRIPT)
    stream = ScriptedStream(model)
    stream.run_pass(LONG_FRAME_COUNT, commit_count=2)

    stream.run_pass(LONG_FRAME_COUNT + 1)

    assert model.runtime.chunks[-1].start_frame == SCRIPT.index("get") + 1


def test_pass_returns_window_times_after_trim():
    model = create_scripted_parakeet(SCRIPT)
    first_request = make_request(frame_count=4)
    model.transcribe([first_request])
    trimmed_frame_count = 4
    trimmed_request = make_request(
        len(SCRIPT) - trimmed_frame_count,
        window_start_ms=trimmed_frame_count * FRAME_MS,
        cache=first_request.cache,
    )

    (hypothesis,) = model.transcribe([trimmed_request])

    assert join_texts(hypothesis.words) == " is ready."
    assert hypothesis.words[0].start_ms == (SCRIPT.index(" is") - trimmed_frame_count) * FRAME_MS


def test_pass_does_not_decode_skipped_audio():
    model = create_scripted_parakeet(SCRIPT)
    request = make_request(len(SCRIPT), new_words_from_ms=SCRIPT.index(" ready") * FRAME_MS)
    model.transcribe([make_request(frame_count=2, cache=request.cache)])

    (hypothesis,) = model.transcribe([request])

    assert join_texts(hypothesis.words) == " ready."


def test_no_pass_repeats_words_that_another_model_committed_with_earlier_times():
    stream = ScriptedStream(create_scripted_parakeet(SCRIPT))
    stream.committed_words = [
        TimedWord(" The", 0, FRAME_MS, confidence=1),
        TimedWord(" budget", FRAME_MS, 3 * FRAME_MS, confidence=1),
    ]

    assert stream.run_pass(frame_count=6) == " is"
    assert stream.run_pass(len(SCRIPT)) == " is ready."
