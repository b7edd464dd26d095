"""The redacting subtitles stage, with a fake NER model."""

import re

from msgspec.structs import replace

from surtitle.agents.subtitles.redaction import LINE_TIMEOUT_MS, RedactingStage
from surtitle.models.pii.redaction import NAME_ENTITY, PiiSpan
from surtitle.schemas.events import Correction, Flushed, Update
from surtitle.schemas.tenants import TenantConfig
from surtitle.streams.views.registry import Views
from tests.support.stage_driver import StageDriver
from tests.support.transcripts import make_line_update

PERSON_NAME = "Ann Lee"
OPEN_UPDATE = make_line_update(f"Ask {PERSON_NAME} today")
FINAL_UPDATE = replace(OPEN_UPDATE, final=True)
# Enough virtual time for all queued jobs to complete.
COMPLETION_WAIT_MS = 200


class FakeRedactor:
    """Finds `PERSON_NAME`, and records the arguments of each call."""

    def __init__(self):
        self.calls = []

    def find_spans(self, texts, known_names, *, use_ner):
        self.calls.append({"known_names": known_names, "use_ner": use_ner})
        (text,) = texts
        spans = [PiiSpan(*match.span(), NAME_ENTITY) for match in re.finditer(PERSON_NAME, text)]
        return [spans]


class FailingRedactor:
    """Raises an error for every text."""

    def find_spans(self, texts, known_names, *, use_ner):
        raise RuntimeError("the NER model failed")


def run_stage(events, redactor=None, *, redact_captions=True):
    """Send `events` to a new stage, and return its driver after all jobs have completed."""
    if redactor is None:
        redactor = FakeRedactor()
    views = Views({"default": TenantConfig(redact_captions=redact_captions)})
    driver = StageDriver(RedactingStage(lambda _tenant: redactor, views.settings))
    for event in events:
        driver.send(event)
    driver.advance(COMPLETION_WAIT_MS)
    return driver


def test_open_line_of_tenant_without_redaction_is_forwarded():
    driver = run_stage([OPEN_UPDATE], redact_captions=False)

    assert driver.get_text() == f"Ask {PERSON_NAME} today"


def test_open_line_is_not_emitted():
    driver = run_stage([OPEN_UPDATE])

    assert driver.events == []


def test_open_line_input_is_retained():
    driver = run_stage([OPEN_UPDATE])

    assert driver.retained_count == 1


def test_final_line_is_redacted_with_word_indices_preserved():
    driver = run_stage([OPEN_UPDATE, FINAL_UPDATE])

    (update,) = driver.events
    assert [word.text for word in update.committed] == [" Ask", " [NAME]", "", " today"]


def test_records_are_released_after_redaction():
    driver = run_stage([OPEN_UPDATE, FINAL_UPDATE])

    assert driver.retained_count == 0


def test_correction_is_redacted():
    correction = Correction(
        meeting="m", track="t", utterance=0, at_ms=0, text=f"Call {PERSON_NAME}"
    )

    driver = run_stage([correction])

    assert driver.events == [replace(correction, text="Call [NAME]")]


def test_flushed_event_does_not_overtake_line():
    flushed = Flushed(meeting="m", track="t", epoch_ms=0, end_ms=0, ended=True)

    driver = run_stage([FINAL_UPDATE, flushed])

    assert [type(event) for event in driver.events] == [Update, Flushed]


def test_translation_reuses_names_of_english_original():
    redactor = FakeRedactor()
    translation = make_line_update(
        f"Frag {PERSON_NAME}", language="de", source_language="en", final=True
    )

    run_stage([FINAL_UPDATE, translation], redactor)

    assert redactor.calls[-1] == {"known_names": [PERSON_NAME], "use_ner": False}


def test_line_is_withheld_if_detection_fails():
    driver = run_stage([FINAL_UPDATE], FailingRedactor())

    assert driver.get_text() == "[WITHHELD]"


def test_open_line_is_forwarded_after_timeout():
    driver = run_stage([OPEN_UPDATE])

    driver.advance(LINE_TIMEOUT_MS + COMPLETION_WAIT_MS)

    assert driver.get_text() == "Ask [NAME] today"


def test_drain_forwards_open_line():
    driver = run_stage([OPEN_UPDATE])

    driver.drain()
    driver.advance(COMPLETION_WAIT_MS)

    assert driver.get_text() == "Ask [NAME] today"
