"""Tests of which stored lines are trained on, queued for review and sent to a teacher."""

from typing import NamedTuple

import pytest
from msgspec.structs import replace

from surtitle.flywheel.analytics import Analytics
from surtitle.flywheel.data_subject import DataSubject
from surtitle.flywheel.example_queries import fetch_training_examples, insert_examples, list_tasks
from surtitle.flywheel.privacy import erase_subject_data
from surtitle.flywheel.teacher import label_with_teacher, select_unlabeled_examples
from surtitle.schemas.coaching import PersonSettings
from tests.support.fake_flywheel import (
    Step,
    StepHooks,
    create_fake_context,
    create_redactor_without_ner,
)
from tests.support.identifiers import make_tenant_name
from tests.support.sink_driver import select_rows, write_events
from tests.support.sink_events import (
    NOW_MS,
    build_correction,
    build_final_update,
    build_german_translation,
)
from tests.support.texts import BUDGET, GREETING, PLAN

TASK = "en>de"
CONSENTING_PERSON = "consenting"
DECLINING_PERSON = "declining"
UNDECIDED_PERSON = "undecided"
SPEAKER_NAME = "Ottoline"
SECRET_TERM = "Falcon"


class TranslatedLine(NamedTuple):
    """A line of a person, and its machine translation."""

    person: str
    english: str
    german: str


TEACHER_CANDIDATES = [
    TranslatedLine(CONSENTING_PERSON, "The roof is leaking", "Das Dach leckt"),
    TranslatedLine(CONSENTING_PERSON, "Write to a@example.com today", "Schreib heute dorthin"),
    TranslatedLine(CONSENTING_PERSON, "When does falcon start", "Wann beginnt es"),
    TranslatedLine(CONSENTING_PERSON, f"Please ask {SPEAKER_NAME} first", "Bitte frag zuerst"),
    TranslatedLine(DECLINING_PERSON, "Lunch is at noon", "Mittags gibt's Essen"),
    TranslatedLine(UNDECIDED_PERSON, "We need more chairs", "Wir brauchen Stühle"),
]


def build_people_table(tenant):
    people = [
        PersonSettings(tenant=tenant, person=CONSENTING_PERSON, consent=True),
        PersonSettings(tenant=tenant, person=DECLINING_PERSON, consent=False),
    ]
    return {person.key: person for person in people}


def write_translated_lines(store, tenant, lines):
    events = []
    for index, line in enumerate(lines):
        original = build_final_update(
            tenant, line.english, index, line.person, speaker=SPEAKER_NAME
        )
        events.extend([original, build_german_translation(original, line.german)])
    write_events(store, events)


def select_for_teacher(store, tenant):
    redactor = create_redactor_without_ner([SECRET_TERM])
    return select_unlabeled_examples(store, tenant, TASK, build_people_table(tenant), redactor)


@pytest.fixture(scope="module")
def corrected_tenant(store):
    """A tenant with a corrected translation for each state of consent.

    The consenting person's original is also corrected.
    """
    tenant = make_tenant_name()
    events = []
    for index, person in enumerate([CONSENTING_PERSON, DECLINING_PERSON, UNDECIDED_PERSON]):
        original = build_final_update(tenant, f"{BUDGET} {person}", index, person)
        translation = replace(original, language="de", source_language="en")
        events.extend([original, translation, build_correction(translation, "Richtig.")])
        if person == CONSENTING_PERSON:
            events.append(build_correction(original, PLAN))
    write_events(store, events)
    return tenant


def test_training_examples_include_only_consenting_speakers(store, corrected_tenant):
    people = build_people_table(corrected_tenant)

    (example,) = fetch_training_examples(store, corrected_tenant, TASK, people)

    assert example.person == CONSENTING_PERSON
    assert example.source == PLAN
    assert example.correction == "Richtig."


def test_training_examples_exclude_other_tenants(store, corrected_tenant):
    people = build_people_table(corrected_tenant)

    assert fetch_training_examples(store, "other", TASK, people) == []


@pytest.fixture(scope="module")
def reviewed_tenant(store):
    """A tenant with a repeated line, two corrected lines and a translation with a proposal."""
    tenant = make_tenant_name()
    texts = [GREETING, GREETING, "Ask cuber netties now", "We like cuber netties a lot"]
    originals = [
        build_final_update(tenant, text, index, CONSENTING_PERSON)
        for index, text in enumerate(texts)
    ]
    translation = build_german_translation(originals[0], "Guten Abend zusammen")
    low_confidence_words = [replace(word, confidence=0.1) for word in translation.committed]
    events = [
        *originals,
        replace(translation, committed=low_confidence_words),
        build_correction(originals[2], "Ask Kubernetes now"),
        build_correction(originals[3], "We like Kubernetes a lot"),
    ]
    write_events(store, events)

    (unlabeled_example,) = select_for_teacher(store, tenant)
    proposal = replace(unlabeled_example, correction="Guten Morgen", labelled_by="teacher")
    insert_examples(store, tenant, TASK, [proposal], NOW_MS)
    return tenant


def test_review_queue_has_distinct_uncorrected_lines_by_confidence(store, reviewed_tenant):
    translation_row, original_row = Analytics(store).get_review_queue(reviewed_tenant, "m")

    assert translation_row["source"] == GREETING
    assert original_row["text"] == GREETING


def test_review_queue_includes_teacher_proposal(store, reviewed_tenant):
    translation_row = Analytics(store).get_review_queue(reviewed_tenant, "m")[0]

    assert translation_row["proposal"] == "Guten Morgen"
    assert translation_row["proposed_by"] == "teacher"


def test_review_queue_of_other_meeting_is_empty(store, reviewed_tenant):
    assert Analytics(store).get_review_queue(reviewed_tenant, "other") == []


def test_glossary_suggestions_include_term_corrected_twice(store, reviewed_tenant):
    suggestions = Analytics(store).suggest_glossary_terms(reviewed_tenant, None)

    assert suggestions == [{"language": "en", "term": "Kubernetes", "n_corrections": 2}]


def test_teacher_selection_excludes_line_with_proposal(store, reviewed_tenant):
    assert select_for_teacher(store, reviewed_tenant) == []


@pytest.fixture(scope="module")
def uncorrected_tenant(store):
    """A tenant with the lines of `TEACHER_CANDIDATES` and no corrections."""
    tenant = make_tenant_name()
    write_translated_lines(store, tenant, TEACHER_CANDIDATES)
    return tenant


def test_teacher_selection_excludes_pii_and_speakers_without_consent(store, uncorrected_tenant):
    review_queue = Analytics(store).get_review_queue(uncorrected_tenant, None)
    translation_rows = [row for row in review_queue if row["source"]]
    assert len(translation_rows) == len(TEACHER_CANDIDATES)

    examples = select_for_teacher(store, uncorrected_tenant)

    assert [example.source for example in examples] == ["The roof is leaking"]


def test_list_tasks_includes_uncorrected_pair_only_on_request(store, uncorrected_tenant):
    assert (uncorrected_tenant, TASK) in list_tasks(store, include_uncorrected=True)
    assert (uncorrected_tenant, TASK) not in list_tasks(store)


def test_teacher_proposal_is_deleted_after_concurrent_erasure(store, tenant, tmp_path):
    hooks = StepHooks()
    context = create_fake_context(store, tmp_path, hooks)
    lines = [
        TranslatedLine("erased", GREETING, "Guten Morgen allerseits"),
        TranslatedLine("kept", PLAN, "Der Plan steht"),
    ]
    write_translated_lines(store, tenant, lines)
    for line in lines:
        context.topics.set_consent(tenant, line.person, consent=True)

    def erase_person():
        subject = DataSubject(tenant, person="erased")
        erase_subject_data(store, context.topics, subject, context.training_directory)

    hooks.register_callback(Step.TEACHER_TRANSLATION, erase_person)
    label_with_teacher(context, tenant, TASK, "teacher")

    assert select_rows(store, tenant, "person, labelled_by", "example_log") == [("kept", "teacher")]
