"""Reads and writes the training examples in the store, subject to the speakers' consent."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import msgspec

from surtitle.flywheel.clickhouse import Store
from surtitle.flywheel.examples import IMPORT_LABELER, PEOPLE_LABELER, Example
from surtitle.flywheel.source_texts import add_source_texts
from surtitle.flywheel.tables import CORRECTIONS_VIEW, EXAMPLE_TABLE, LINE_TABLE
from surtitle.schemas.coaching import PersonSettings
from surtitle.schemas.rollouts import FILLERS_TASK
from surtitle.text.languages import LanguagePair

MAX_SPEAKER_NAME_COUNT = 5000

TASK_FILTER = "tenant = {tenant:String} AND task = {task:String}"
EXAMPLES_QUERY = f"SELECT * FROM example_log FINAL WHERE {TASK_FILTER} ORDER BY ALL"
CORRECTED_TRANSLATIONS_QUERY = f"""SELECT *, '{PEOPLE_LABELER}' AS labelled_by FROM corrections
    WHERE tenant = {{tenant:String}} AND source_language = {{source:String}}
    AND language = {{target:String}} ORDER BY ALL"""
EXAMPLE_TASKS_QUERY = "SELECT DISTINCT tenant, task FROM example_log"
LANGUAGE_PAIRS_QUERY_TEMPLATE = """SELECT DISTINCT tenant, source_language, language FROM {table}
    WHERE source_language != ''"""
SPEAKER_NAMES_QUERY = f"""SELECT DISTINCT speaker FROM line_log
    WHERE tenant = {{tenant:String}} AND person != '' LIMIT {MAX_SPEAKER_NAME_COUNT}"""

# The contents of the `people` topic, keyed by `tenant/person`.
type PeopleTable = Mapping[str, PersonSettings]


class TenantTask(NamedTuple):
    """A tenant and one of its tasks: a language pair such as `en>de`, or `fillers`."""

    tenant: str
    task: str


def insert_examples(
    store: Store, tenant: str, task: str, examples: Collection[Example], now_ms: int
) -> None:
    common_columns = {"tenant": tenant, "task": task, "at_ms": now_ms}
    rows = [common_columns | msgspec.structs.asdict(example) for example in examples]
    store.insert_rows(EXAMPLE_TABLE, rows)


def list_tasks(store: Store, *, include_uncorrected: bool = False) -> list[TenantTask]:
    """Return the tasks that have examples or corrected translations, sorted.

    `include_uncorrected` adds the pairs that have any translated line, which a teacher can label.
    """
    table = LINE_TABLE if include_uncorrected else CORRECTIONS_VIEW
    tasks = set()
    for row in store.run_query(LANGUAGE_PAIRS_QUERY_TEMPLATE.format(table=table)):
        pair = LanguagePair(row["source_language"], row["language"])
        tasks.add(TenantTask(row["tenant"], pair.task))
    for row in store.run_query(EXAMPLE_TASKS_QUERY):
        tasks.add(TenantTask(row["tenant"], row["task"]))
    return sorted(tasks)


def list_speaker_names(store: Store, tenant: str) -> list[str]:
    return [row["speaker"] for row in store.run_query(SPEAKER_NAMES_QUERY, tenant=tenant)]


def has_consent(people: PeopleTable, tenant: str, person: str) -> bool:
    """Return whether `person` currently consents to training on their speech."""
    person_settings = people.get(f"{tenant}/{person}")
    return person_settings is not None and person_settings.consent


def is_training_allowed(people: PeopleTable, tenant: str, example: Example) -> bool:
    """Return whether `example` was imported, which asserts consent, or its speaker consents."""
    return example.labelled_by == IMPORT_LABELER or has_consent(people, tenant, example.person)


def fetch_training_examples(
    store: Store, tenant: str, task: str, people: PeopleTable
) -> list[Example]:
    """Return the task's examples and corrected translations on which training is allowed."""
    rows = store.run_query(EXAMPLES_QUERY, tenant=tenant, task=task)
    if task != FILLERS_TASK:
        pair = LanguagePair.from_task(task)
        correction_rows = store.run_query(
            CORRECTED_TRANSLATIONS_QUERY, tenant=tenant, source=pair.source, target=pair.target
        )
        add_source_texts(store, tenant, correction_rows)
        rows.extend(correction_rows)
    examples = (msgspec.convert(row, Example) for row in rows)
    return [example for example in examples if is_training_allowed(people, tenant, example)]
