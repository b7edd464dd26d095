"""Parsing of glossaries from CSV and XLSX files."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from surtitle.errors import InvalidFileError
from surtitle.formats.glossary import parse_glossary
from tests.support.workbooks import build_workbook

EXPECTED_TERMS = [
    ["budget", "Finanzrahmen", "预算"],
    ["next year", "Folgejahr, voraussichtlich", ""],
]
PLAIN_CSV = 'en,de,zh\nbudget,Finanzrahmen,预算\nnext year,"Folgejahr, voraussichtlich",\n'
WINDOWS_CSV = PLAIN_CSV.replace("\n", "\r\n\r\n")
CSV_WITH_TITLE_AND_NOTES = (
    "Our terms\n"
    "\n"
    "EN-us; De ;zh_Hans;Notes\n"
    " budget ;Finanzrahmen;预算;x\n"
    ";;;\n"
    "next year;Folgejahr, voraussichtlich"
)
TSV_WITH_LANGUAGE_NAMES = (
    "English\tDeutsch\t中文\rbudget\tFinanzrahmen\t预算\rnext year\tFolgejahr, voraussichtlich\t"
)
SHEET_WITH_TITLE_AND_EMPTY_COLUMN = [
    ["Terms"],
    [],
    [None, "en", "de", "zh"],
    [None, *EXPECTED_TERMS[0]],
    [None, *EXPECTED_TERMS[1]],
]
NOTES_SHEET = [["Kept by the sales team"]]
TERMS_SHEET = [["en", "de"], ["budget", "Etat"]]


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(PLAIN_CSV.encode(), id="plain"),
        pytest.param(WINDOWS_CSV.encode("utf-8-sig"), id="windows"),
        pytest.param(CSV_WITH_TITLE_AND_NOTES.encode(), id="title"),
        pytest.param(TSV_WITH_LANGUAGE_NAMES.encode(), id="language-names"),
        pytest.param(build_workbook(SHEET_WITH_TITLE_AND_EMPTY_COLUMN), id="xlsx"),
    ],
)
def test_parse_glossary_returns_same_terms_for_every_dialect(data):
    glossary = parse_glossary(data)

    assert glossary.languages == ["en", "de", "zh"]
    assert glossary.terms == EXPECTED_TERMS


@pytest.mark.parametrize(
    "text",
    [
        "```csv\nen,de\nbudget,Etat\n```\n",
        "~~~\nen;de\nbudget;Etat\n~~~",
        "```\n| en | de |\n|:---|---:|\n| budget | Etat |\n```",
    ],
)
def test_parse_glossary_skips_markdown_syntax(text):
    assert parse_glossary(text.encode()).terms == [["budget", "Etat"]]


def test_parse_glossary_reads_only_sheet_with_header():
    glossary = parse_glossary(build_workbook(NOTES_SHEET, TERMS_SHEET))

    assert glossary.terms == [["budget", "Etat"]]


def test_parse_glossary_rejects_duplicated_sheet():
    with pytest.raises(InvalidFileError, match="several sheets"):
        parse_glossary(build_workbook(NOTES_SHEET, TERMS_SHEET, TERMS_SHEET))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"house,Haus\ndog,Hund", "no header row"),
        (b"en,de\n", "no terms"),
        (b"en,klingonese\na,b", "'klingonese' is not a language"),
        (b"en,en-GB\na,b", "two columns"),
        (b"en,de\na,b,c", "row 2 has more cells"),
        (b'en,de\n"a,b\nc,d', "quotes do not match"),
        ("en,zh\na,预算".encode("gbk"), "not UTF-8"),
        (b"PK\x03\x04 and no more", "damaged"),
        (build_workbook([["en"], ["a"]], [["de"], ["b"]]), "several sheets"),
        (b"en\n" + b"term\n" * 10_001, "more than 10,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_parse_glossary_rejects_invalid_file_with_reason(data, message):
    with pytest.raises(InvalidFileError, match=message):
        parse_glossary(data)


@given(st.text('en,de;"\n\r\t a\0', max_size=40))
@example("a,\n,\n,a")
@example('"a')
def test_parse_arbitrary_rows_returns_non_empty_terms_or_explains_error(rows_text):
    try:
        glossary = parse_glossary(f"en,de\n{rows_text}".encode())
    except InvalidFileError as error:
        assert str(error)
    else:
        assert glossary.terms
        assert all(any(row) for row in glossary.terms)


def test_parse_glossary_drops_rows_without_terms():
    glossary = parse_glossary(b"en,de,notes\na,,\n,,only a note\n,b,")

    assert glossary.terms == [["a", ""], ["", "b"]]
