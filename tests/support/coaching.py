"""Builds annotated utterances, and runs the feedback stage on them."""

from functools import cache

from surtitle.agents.feedback.stage import FeedbackStage
from surtitle.agents.feedback.tips import TipLibrary
from surtitle.flywheel.disfluency_markup import parse_markup
from surtitle.schemas.coaching import AnnotatedUtterance
from surtitle.schemas.events import Word
from surtitle.streams.views.registry import Views
from tests.support.events import EPOCH_MS
from tests.support.stage_driver import StageDriver

HESITANT_LINE = "We have {um} sold {uh} more of the new chairs than we {um} hoped."
PAUSE_BETWEEN_LINES_MS = 300
TRAILING_WAIT_MS = 100


@cache
def get_tip_library(tenant):
    return TipLibrary()


def make_annotated_utterance(line, start_ms, word_ms=400, person="p"):
    """Return `line`, which is in disfluency markup, as contiguous words of `word_ms` each."""
    untimed_words, labels = parse_markup(line)
    words = []
    for index, word in enumerate(untimed_words):
        word_start_ms = start_ms + index * word_ms
        words.append(Word(word.text, word_start_ms, word_start_ms + word_ms, confidence=0.9))
    return AnnotatedUtterance(
        meeting="m",
        track=person,
        person=person,
        model="m",
        utterance=start_ms,
        language="en" if line.isascii() else "zh",
        words=words,
        kinds=labels,
    )


def create_feedback_stage(views, chat_model=None):
    return FeedbackStage(
        get_tip_library,
        chat_model,
        settings=views.settings,
        people=views.people,
        profiles=views.profiles,
        erasures=views.erasures,
    )


def run_feedback_stage(lines, word_ms=400, chat_model=None, view_events=(), previous_driver=None):
    """Send each of `lines` twice, as a redelivery would, and return the driver.

    The stage's views start with `view_events`. It takes over from `previous_driver` if given.
    """
    views = Views()
    for event in view_events:
        views.apply(event, 0)
    stage = create_feedback_stage(views, chat_model)
    if previous_driver is None:
        driver = StageDriver(stage, now_ms=EPOCH_MS)
    else:
        driver = StageDriver(stage, now_ms=previous_driver.now_ms)
        driver.restore(previous_driver.events)
    for line in lines:
        utterance = make_annotated_utterance(line, driver.now_ms, word_ms)
        driver.advance(len(utterance.words) * word_ms + PAUSE_BETWEEN_LINES_MS)
        driver.send(utterance)
        driver.send(utterance)
    driver.advance(TRAILING_WAIT_MS)
    assert driver.retained_count == 0
    return driver
