"""Detects the erasures that happen while a process copies examples between tables."""

from collections.abc import Collection

from surtitle.flywheel.clickhouse import Row, Store
from surtitle.flywheel.data_subject import (
    DataSubject,
    create_id_hasher,
    delete_subject_rows,
    pseudonymize_subject,
)
from surtitle.flywheel.examples import Example

ERASURES_QUERY = "SELECT * FROM erasure_log WHERE tenant = {tenant:String}"


class ErasureMonitor:
    """Applies concurrent erasures to copied examples.

    An erasure cannot delete a copy that is written after it. Create the monitor before reading the
    examples, and call `delete_erased_copies` after every write.
    """

    def __init__(self, store: Store, tenant: str) -> None:
        self._store = store
        self._tenant = tenant
        self._initial_erasure_ids = {row["id"] for row in self._fetch_erasures()}

    def delete_erased_copies(self, examples: Collection[Example], table: str) -> bool:
        """Delete from `table` the rows of each erased meeting or person of `examples`.

        Only erasures since the monitor's creation count. Return whether there was such an erasure.
        """
        erased_pseudonyms = {
            DataSubject(self._tenant, row["meeting"], row["person"])
            for row in self._fetch_erasures()
            if row["id"] not in self._initial_erasure_ids
        }
        hash_id = create_id_hasher(self._store, self._tenant)
        erased_subjects = [
            subject
            for subject in self._collect_subjects(examples)
            if pseudonymize_subject(subject, hash_id) in erased_pseudonyms
        ]
        for subject in erased_subjects:
            delete_subject_rows(self._store, subject, [table])
        return bool(erased_subjects)

    def _fetch_erasures(self) -> list[Row]:
        return self._store.run_query(ERASURES_QUERY, tenant=self._tenant)

    def _collect_subjects(self, examples: Collection[Example]) -> set[DataSubject]:
        subjects = set()
        for example in examples:
            if example.meeting:
                subjects.add(DataSubject(self._tenant, meeting=example.meeting))
            if example.person:
                subjects.add(DataSubject(self._tenant, person=example.person))
        return subjects
