"""The glossary event: terms that bias speech recognition and constrain translation."""

from typing import Annotated, override

from msgspec import Meta
from msgspec.structs import force_setattr

from surtitle.schemas.events import Event, Label, Languages, Name
from surtitle.schemas.tenants import DEFAULT_TENANT
from surtitle.text.languages import get_base_language, normalize_language_code

MAX_TERM_COUNT = 10_000


# With `eq=False`, a glossary is compared and hashed by identity, so it is a cheap cache key.
class Glossary(Event, frozen=True, kw_only=True, tag="glossary", eq=False):
    """The terms of a tenant, a meeting or a track. The latest record replaces earlier ones."""

    tenant: Name = DEFAULT_TENANT
    meeting: Name | None = None
    """Null for the tenant's glossary."""
    track: Name | None = None
    """If set, the terms apply only to speech recognition of this track."""
    languages: Languages
    terms: Annotated[list[list[Label]], Meta(max_length=MAX_TERM_COUNT)]
    """One row per term, with one cell per language. A cell may be empty."""

    def __post_init__(self) -> None:
        force_setattr(self, "languages", list(map(normalize_language_code, self.languages)))
        for index, row in enumerate(self.terms):
            if len(row) != len(self.languages):
                raise ValueError(
                    f"each term needs one cell for each language: terms[{index}] has "
                    f"{len(row)}, expected {len(self.languages)}"
                )

    @property
    @override
    def key(self) -> str:
        scope = "/".join(name for name in (self.meeting, self.track) if name)
        return f"{self.tenant}/{scope}"

    def get_terms(self, language: str) -> list[str]:
        """Return each row's term in `language`, or an empty string if the row has none.

        A row with a single non-empty cell is a proper name, which applies to every language.
        """
        column_index = self._find_column(language)
        terms = []
        for row in self.terms:
            filled_cell_count = len(row) - row.count("")
            if filled_cell_count == 1:
                terms.append("".join(row))
            elif column_index is None:
                terms.append("")
            else:
                terms.append(row[column_index])
        return terms

    def _find_column(self, language: str) -> int | None:
        """Return the index of the column for `language`, or else for its base language."""
        if language in self.languages:
            return self.languages.index(language)
        base_language = get_base_language(language)
        for index, column_language in enumerate(self.languages):
            if get_base_language(column_language) == base_language:
                return index
        return None
