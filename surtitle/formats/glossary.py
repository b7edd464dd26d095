"""Parses a glossary from a CSV or XLSX table with one column per language."""

import re
from collections.abc import Sequence

import langcodes
import msgspec

from surtitle.errors import InvalidFileError, UnknownLanguageError
from surtitle.formats.tables import DELIMITERS, TableRow, read_table
from surtitle.schemas.events import MAX_LABEL_LENGTH, MAX_LANGUAGE_COUNT, MAX_LANGUAGE_TAG_LENGTH
from surtitle.schemas.glossary import MAX_TERM_COUNT, Glossary
from surtitle.schemas.tenants import DEFAULT_TENANT
from surtitle.text.languages import get_base_language, normalize_language_code

# Keeps the encoded glossary within Kafka's default record size limit of 1 MB.
MAX_ENCODED_TERMS_BYTES = 900_000

_EXPECTED_HEADER = "a language code over each column, such as en, zh or de"
# Country codes that are commonly used in place of language codes.
_LANGUAGES_BY_COUNTRY_CODE = {"cn": "zh", "jp": "ja", "kr": "ko"}
# The headings of columns to skip. The first alternative matches an empty heading.
_IGNORED_HEADING_PATTERN = re.compile(
    r"|#|id|notes?|comments?|remarks?|description|备注|说明", re.IGNORECASE
)
_ISO_639_1_CODE_LENGTH = 2
_CANTONESE_CODE = "yue"
_MAX_QUOTED_HEADING_LENGTH = 40


def parse_glossary(
    data: bytes, tenant: str = DEFAULT_TENANT, meeting: str | None = None
) -> Glossary:
    """Parse the file content `data`. Raises `InvalidFileError` if it is not a valid glossary."""
    table = read_table(data, _is_language_heading, _EXPECTED_HEADER, MAX_TERM_COUNT)
    column_indices = _map_languages_to_columns(table.header)
    terms = _extract_terms(table.rows, list(column_indices.values()))
    if len(column_indices) > MAX_LANGUAGE_COUNT:
        raise InvalidFileError(
            f"the file has {len(column_indices)} languages, "
            f"but the maximum is {MAX_LANGUAGE_COUNT}: remove some columns"
        )
    if not terms:
        raise InvalidFileError("the file has a header, but no terms: add one row per term")
    encoded_size = len(msgspec.json.encode(terms))
    if encoded_size > MAX_ENCODED_TERMS_BYTES:
        raise InvalidFileError(
            f"the encoded terms are {encoded_size:,} bytes, "
            f"but the maximum is {MAX_ENCODED_TERMS_BYTES:,}: remove some terms"
        )
    return Glossary(tenant=tenant, meeting=meeting, languages=list(column_indices), terms=terms)


def _map_languages_to_columns(header: Sequence[str]) -> dict[str, int]:
    """Return the column index of each language in `header`."""
    column_indices = {}
    for index, heading in enumerate(header):
        language = _parse_heading(heading)
        if language is None:
            if _IGNORED_HEADING_PATTERN.fullmatch(heading):
                continue
            raise InvalidFileError(
                f"the heading {heading[:_MAX_QUOTED_HEADING_LENGTH]!r} is not a language; "
                "name it `notes` to skip it"
            )
        if language in column_indices:
            raise InvalidFileError(f"two columns are for the language {language}: remove one")
        column_indices[language] = index
    return column_indices


def _extract_terms(rows: Sequence[TableRow], column_indices: Sequence[int]) -> list[list[str]]:
    """Return the cells at `column_indices` of each row in which they are not all empty."""
    terms = []
    for row in rows:
        cells = [row.cells[index] for index in column_indices]
        if any(len(cell) > MAX_LABEL_LENGTH for cell in cells):
            raise InvalidFileError(
                f"row {row.number} has a term of over {MAX_LABEL_LENGTH} characters: shorten it"
            )
        if any(cells):
            terms.append(cells)
    return terms


def _is_language_heading(heading: str) -> bool:
    return _parse_heading(heading) is not None


def _parse_heading(heading: str) -> str | None:
    """Return the language that `heading` identifies by code or by name, if any."""
    if _IGNORED_HEADING_PATTERN.fullmatch(heading) or len(heading) > MAX_LANGUAGE_TAG_LENGTH:
        return None
    if any(delimiter in heading for delimiter in DELIMITERS):
        return None
    if heading.lower() in _LANGUAGES_BY_COUNTRY_CODE:
        return _LANGUAGES_BY_COUNTRY_CODE[heading.lower()]
    return _parse_language_code(heading) or _parse_language_name(heading)


def _parse_language_code(heading: str) -> str | None:
    try:
        code = normalize_language_code(heading)
    except UnknownLanguageError:
        return None
    # Most three-letter words are valid ISO 639-3 codes, so Cantonese is the only one accepted.
    if len(get_base_language(code)) == _ISO_639_1_CODE_LENGTH or code == _CANTONESE_CODE:
        return code
    return None


def _parse_language_name(heading: str) -> str | None:
    """Return the code of the language whose English, native or Chinese name is `heading`."""
    try:
        language = langcodes.find(heading)
        names = (language.display_name(), language.autonym(), language.display_name("zh"))
        code = normalize_language_code(str(language))
    except LookupError, UnknownLanguageError:
        return None
    # `langcodes.find` also returns approximate matches.
    is_exact_match = any(heading.lower() == name.lower() for name in names)
    if is_exact_match and len(code) == _ISO_639_1_CODE_LENGTH:
        return code
    return None
