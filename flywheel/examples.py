"""The training example: a source text and its corrected output."""

import msgspec

# The values of `Example.labelled_by` for a correction that no model wrote.
IMPORT_LABELER = "import"
PEOPLE_LABELER = "people"


class Example(msgspec.Struct, frozen=True):
    """One corrected line.

    The field names are ClickHouse columns, and their names and order determine a data set's
    version hash.
    """

    source: str
    correction: str
    machine: str = ""
    """The model output that was corrected, if known."""
    meeting: str = ""
    person: str = ""
    labelled_by: str = IMPORT_LABELER
    """`import`, `people` or the name of a teacher model."""

    @property
    def is_complete(self) -> bool:
        return bool(self.source and self.correction)

    @property
    def is_model_labeled(self) -> bool:
        return self.labelled_by not in (IMPORT_LABELER, PEOPLE_LABELER)
