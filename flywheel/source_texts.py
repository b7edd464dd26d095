"""Looks up the source text of stored translations."""

from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

from surtitle.flywheel.clickhouse import Row, Store

# Query parameters are sent in the URL, which limits their size.
UTTERANCES_PER_QUERY = 2000
RECOGNIZED_TEXTS_QUERY = """SELECT meeting, track, utterance, text FROM line_log FINAL
    WHERE tenant = {tenant:String} AND utterance IN {utterances:Array(Int64)}
    AND source_language = ''"""
CORRECTED_TEXTS_QUERY = """SELECT meeting, track, utterance, text FROM correction_log FINAL
    WHERE tenant = {tenant:String} AND utterance IN {utterances:Array(Int64)} AND language = ''"""


class _UtteranceKey(NamedTuple):
    """Identifies an utterance within a tenant."""

    meeting: str
    track: str
    utterance: int


def add_source_texts(store: Store, tenant: str, rows: Sequence[Row]) -> None:
    """Set `source` in each of `rows` to the text of the original line, with its latest correction.

    `source` is empty if the row is itself an original line, or if its original is not stored.
    """
    utterances = sorted({row["utterance"] for row in rows})
    source_texts = {}
    # The corrections are read last, so that they overwrite the recognized texts.
    for sql in (RECOGNIZED_TEXTS_QUERY, CORRECTED_TEXTS_QUERY):
        for batch in batched(utterances, UTTERANCES_PER_QUERY, strict=False):
            for source_row in store.run_query(sql, tenant=tenant, utterances=list(batch)):
                source_texts[_get_utterance_key(source_row)] = source_row["text"]

    for row in rows:
        if row["source_language"]:
            row["source"] = source_texts.get(_get_utterance_key(row), "")
        else:
            row["source"] = ""


def _get_utterance_key(row: Row) -> _UtteranceKey:
    return _UtteranceKey(row["meeting"], row["track"], row["utterance"])
