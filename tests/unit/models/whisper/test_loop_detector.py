"""Detection of repetition loops from tokens and their attention peaks."""

from surtitle.models.whisper.loop_detector import STALL_TOKEN_COUNT, LoopDetector

WORD_ID = 1
COMMA_ID = 2
NEXT_WORD_ID = 3
WORD_FRAMES = 25
SPOKEN_COUNT = 4
OUTLIER_COLUMN = 1000


def add_repetitions(detector, word_peaks, comma_peak=None):
    """Add a word and a comma for each of `word_peaks`, and return their token IDs."""
    token_ids = []
    for word_peak in word_peaks:
        detector.add_token(WORD_ID, word_peak)
        detector.add_token(COMMA_ID, word_peak if comma_peak is None else comma_peak)
        token_ids += [WORD_ID, COMMA_ID]
    return token_ids


def add_loop(detector):
    """Add `SPOKEN_COUNT` spoken repetitions, then a loop that attends to the last of them."""
    spoken_peaks = [index * WORD_FRAMES for index in range(SPOKEN_COUNT)]
    return add_repetitions(detector, spoken_peaks + spoken_peaks[-1:] * (STALL_TOKEN_COUNT // 2))


def test_repetition_without_progress_is_removed():
    detector = LoopDetector(start_column=0)
    steps = add_loop(detector)

    detector.remove_looped_steps(steps)

    assert detector.is_looping
    assert steps.count(WORD_ID) == SPOKEN_COUNT


def test_spoken_repetition_behind_outlying_peaks_is_not_a_loop():
    detector = LoopDetector(start_column=0)

    for word_peak in range(0, OUTLIER_COLUMN, WORD_FRAMES):
        add_repetitions(detector, [word_peak], comma_peak=OUTLIER_COLUMN)
        assert not detector.is_looping


def test_loop_exit_removes_whole_surplus_phrases_and_keeps_later_tokens():
    detector = LoopDetector(start_column=0)
    steps = add_loop(detector)

    assert detector.try_exit_loop()
    detector.add_token(NEXT_WORD_ID, SPOKEN_COUNT * WORD_FRAMES)
    steps.append(NEXT_WORD_ID)
    detector.remove_looped_steps(steps)

    assert not detector.is_looping
    assert steps == [WORD_ID, COMMA_ID] * SPOKEN_COUNT + [NEXT_WORD_ID]


def test_second_loop_exit_without_progress_is_refused():
    detector = LoopDetector(start_column=0)
    add_loop(detector)
    detector.try_exit_loop()
    add_repetitions(detector, [0] * STALL_TOKEN_COUNT)

    assert detector.is_looping
    assert not detector.try_exit_loop()
