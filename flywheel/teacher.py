"""Pseudo-labeling: a stronger teacher model translates the lines of the review queue."""

from msgspec.structs import replace

from surtitle.flywheel.analytics import Analytics
from surtitle.flywheel.clickhouse import Store
from surtitle.flywheel.context import FlywheelContext
from surtitle.flywheel.erasure_monitor import ErasureMonitor
from surtitle.flywheel.example_queries import (
    PeopleTable,
    has_consent,
    insert_examples,
    list_speaker_names,
)
from surtitle.flywheel.examples import Example
from surtitle.flywheel.tables import EXAMPLE_TABLE
from surtitle.models.pii.redaction import Redactor
from surtitle.schemas.topics import PEOPLE
from surtitle.streams.clock import get_time_ms
from surtitle.text.languages import LanguagePair


def select_unlabeled_examples(
    store: Store, tenant: str, task: str, people: PeopleTable, redactor: Redactor
) -> list[Example]:
    """Return the review queue's translations that have no proposal and whose speakers consent.

    The teacher may be a third-party service, so a line that contains any PII is excluded.
    """
    examples = []
    for row in Analytics(store).get_review_queue(tenant, None):
        if LanguagePair(row["source_language"], row["language"]).task != task:
            continue
        needs_proposal = row["source"] and not row["proposal"]
        if needs_proposal and has_consent(people, tenant, row["person"]):
            example = Example(
                source=row["source"],
                correction="",
                machine=row["text"],
                meeting=row["meeting"],
                person=row["person"],
            )
            examples.append(example)

    sources = [example.source for example in examples]
    speaker_names = list_speaker_names(store, tenant)
    spans_by_example = redactor.find_spans(sources, speaker_names)
    return [example for example, spans in zip(examples, spans_by_example, strict=True) if not spans]


def label_with_teacher(context: FlywheelContext, tenant: str, task: str, teacher_name: str) -> None:
    """Translate the unlabeled examples with `teacher_name`, and store the results as examples."""
    people = context.topics.read_latest(PEOPLE)
    redactor = context.models.create_redactor(tenant)
    erasure_monitor = ErasureMonitor(context.store, tenant)
    examples = select_unlabeled_examples(context.store, tenant, task, people, redactor)
    if not examples:
        return

    pair = LanguagePair.from_task(task)
    teacher = context.models.load_named_model(teacher_name, pair)
    context.report_progress(f"translating {len(examples)} lines with the teacher {teacher.name}")
    predict = context.models.create_predictor(teacher, pair)
    labeled_examples = [
        replace(example, correction=predict(example.source), labelled_by=teacher.name)
        for example in examples
    ]
    insert_examples(context.store, tenant, task, labeled_examples, get_time_ms())
    erasure_monitor.delete_erased_copies(labeled_examples, EXAMPLE_TABLE)
