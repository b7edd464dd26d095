"""The recovery of sentences that Parakeet's decoder skips after a period."""

import pytest

from surtitle.models.parakeet.skip_recovery import MIN_GAP_FRAMES
from tests.support.scripted_parakeet import create_scripted_parakeet, join_texts, make_request

FIRST_SENTENCE = [" Hello", "."]
LAST_SENTENCE = [" Thanks", "."]


def create_skipping_model(skipped_entries, gap_frame_count):
    """Return a model that skips `skipped_entries`, padded with blanks, and its frame count."""
    blanks = [None] * (gap_frame_count - len(skipped_entries))
    script = [*FIRST_SENTENCE, *skipped_entries, *blanks, *LAST_SENTENCE]
    skipped_frames = range(len(FIRST_SENTENCE), len(FIRST_SENTENCE) + gap_frame_count)
    return create_scripted_parakeet(script, skipped_frames), len(script)


def transcribe_with_gap(skipped_entries, gap_frame_count=MIN_GAP_FRAMES):
    model, frame_count = create_skipping_model(skipped_entries, gap_frame_count)
    (hypothesis,) = model.transcribe([make_request(frame_count)])
    return join_texts(hypothesis.words)


def test_skipped_sentence_is_inserted_and_capitalized():
    assert transcribe_with_gap([" we", " agree", "."]) == " Hello. We agree. Thanks."


def test_second_skip_after_recovered_sentence_is_recovered():
    entries = [" we", " agree", ".", " they", " left", "."]

    text = transcribe_with_gap(entries, gap_frame_count=2 * MIN_GAP_FRAMES)

    assert text == " Hello. We agree. They left. Thanks."


def test_short_gap_is_not_decoded_again():
    assert transcribe_with_gap([" we", " agree"], MIN_GAP_FRAMES - 1) == " Hello. Thanks."


@pytest.mark.parametrize("entries", [[" yes"], [{" we": 0.6}, {" agree": 0.6}]])
def test_single_or_low_confidence_words_are_not_inserted(entries):
    assert transcribe_with_gap(entries) == " Hello. Thanks."


def test_repetitions_of_adjacent_words_are_not_inserted():
    text = transcribe_with_gap([" hello", " we", " agree", " thanks"])

    assert text == " Hello. We agree Thanks."


def test_each_request_in_batch_gets_its_own_recovered_words():
    model, frame_count = create_skipping_model([" we", " agree", "."], MIN_GAP_FRAMES)

    hypotheses = model.transcribe([make_request(len(FIRST_SENTENCE)), make_request(frame_count)])

    texts = [join_texts(hypothesis.words) for hypothesis in hypotheses]
    assert texts == [" Hello.", " Hello. We agree. Thanks."]
