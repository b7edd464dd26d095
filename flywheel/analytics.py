"""The queries for the dashboard, the review queue and glossary suggestions.

The column aliases in these queries are field names of the HTTP API.
"""

from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher

from rapidfuzz import fuzz

from surtitle.flywheel.clickhouse import Row, Store
from surtitle.flywheel.source_texts import add_source_texts
from surtitle.text.languages import LanguagePair
from surtitle.text.words import normalize_word, split_into_words

DAYS_PER_WEEK = 7
DAY_CHART_BUCKET_MINUTES = 10
WEEK_CHART_BUCKET_MINUTES = 60
LONG_CHART_BUCKET_MINUTES = 24 * 60

# The drift chart shows the fraction of lines below this confidence.
LOW_CONFIDENCE_THRESHOLD = 0.6

MAX_REVIEW_LINE_COUNT = 20
MAX_REVIEW_CANDIDATE_COUNT = 200
MIN_REVIEW_WORD_COUNT = 3
# A line with at least this token set ratio (0 to 100) to a queued line is a near duplicate.
NEAR_DUPLICATE_SIMILARITY = 70

MAX_SUGGESTION_COUNT = 50
MAX_SCANNED_CORRECTION_COUNT = 2000
MIN_TERM_CORRECTION_COUNT = 2
MAX_TERM_WORD_COUNT = 4
# In UTF-8, this admits four Latin letters or two Han characters.
MIN_TERM_BYTES = 4
TERM_TRIM_CHARACTERS = " ,.?!，。？！"

PERIOD_FILTER = "at > now() - toIntervalDay({days:UInt16})"
TENANT_PERIOD_FILTER = f"tenant = {{tenant:String}} AND {PERIOD_FILTER}"
TIME_BUCKET_COLUMN = (
    "toUnixTimestamp(toStartOfInterval(at, toIntervalMinute({minutes:UInt16}))) * 1000 AS time"
)
CHART_QUERIES = {
    "delay": f"""SELECT {TIME_BUCKET_COLUMN}, source_language != '' AS translated,
        quantilesTiming(0.5, 0.95)(delay_ms) AS ms
        FROM lines WHERE {TENANT_PERIOD_FILTER} AND delay_ms > 0 GROUP BY ALL ORDER BY time""",
    # Workers are shared, so this chart is the same for every tenant. It has no tenant column.
    "load": f"""SELECT {TIME_BUCKET_COLUMN}, stage, max(lag_ms) AS lag_ms, max(level) AS level
        FROM load_log WHERE {PERIOD_FILTER} AND stage != 'sink' GROUP BY ALL ORDER BY time""",
    "languages": f"""SELECT language, source_language != '' AS translated,
        sum(speech_ms) / 60000 AS minutes
        FROM lines WHERE {TENANT_PERIOD_FILTER} GROUP BY ALL ORDER BY minutes DESC""",
    "models": f"""SELECT model, count() AS n_lines
        FROM lines WHERE {TENANT_PERIOD_FILTER} GROUP BY ALL ORDER BY model""",
    "corrections": f"""SELECT model, count() AS n_corrected
        FROM corrections WHERE {TENANT_PERIOD_FILTER} GROUP BY ALL""",
    "hints": f"""SELECT model, count() AS n_hints, count(helpful) AS n_rated,
        countIf(helpful) AS n_helpful
        FROM hints WHERE {TENANT_PERIOD_FILTER} GROUP BY ALL ORDER BY model""",
    "coaching": f"""SELECT {TIME_BUCKET_COLUMN}, language,
        60000 * sum(n_words) / sum(speech_ms) AS pace,
        60000 * sum(n_fillers) / sum(speech_ms) AS fillers
        FROM speech WHERE {TENANT_PERIOD_FILTER} GROUP BY ALL ORDER BY time""",
    "drift": f"""SELECT {TIME_BUCKET_COLUMN}, avg(confidence) AS mean_confidence,
        avg(confidence < {LOW_CONFIDENCE_THRESHOLD}) AS unsure, avg(n_words) AS words_a_line
        FROM lines WHERE {TENANT_PERIOD_FILTER} AND source_language = ''
        GROUP BY ALL ORDER BY time""",
    # The denominator counts the minutes of each meeting in which an utterance starts.
    "cost": f"""SELECT {TIME_BUCKET_COLUMN},
        sum(cost_ms) / 1000 / uniq(meeting, intDiv(utterance, 60000)) AS seconds
        FROM lines WHERE {TENANT_PERIOD_FILTER} GROUP BY ALL ORDER BY time""",
}

# An empty `meeting` parameter matches every meeting of the tenant.
MEETING_FILTER = "tenant = {tenant:String} AND {meeting:String} IN ('', meeting)"
LOW_CONFIDENCE_LINES_QUERY = f"""SELECT
    meeting, track, utterance, language, source_language, person, text, confidence
    FROM lines
    WHERE {MEETING_FILTER} AND at > now() - INTERVAL {DAYS_PER_WEEK} DAY
    AND n_words >= {MIN_REVIEW_WORD_COUNT}
    AND (meeting, track, utterance, if(source_language = '', '', language)) NOT IN
        (SELECT meeting, track, utterance, language FROM correction_log
        WHERE tenant = {{tenant:String}})
    ORDER BY confidence LIMIT {MAX_REVIEW_CANDIDATE_COUNT}"""
TEACHER_PROPOSALS_QUERY = f"""SELECT task, source, correction, labelled_by FROM example_log
    WHERE {MEETING_FILTER} AND labelled_by != 'import'"""
ASR_CORRECTIONS_QUERY = f"""SELECT language, machine, correction FROM corrections
    WHERE {MEETING_FILTER} AND source_language = ''
    ORDER BY at DESC LIMIT {MAX_SCANNED_CORRECTION_COUNT}"""


class Analytics:
    """Read-only reports on one tenant's stored lines. All methods block."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def get_dashboard(self, tenant: str, day_count: int) -> dict[str, list[Row]]:
        """Return the rows of each chart for the last `day_count` days."""
        bucket_minutes = _get_bucket_minutes(day_count)
        return {
            chart: self._store.run_query(sql, tenant=tenant, days=day_count, minutes=bucket_minutes)
            for chart, sql in CHART_QUERIES.items()
        }

    def get_review_queue(self, tenant: str, meeting: str | None) -> list[Row]:
        """Return the last week's uncorrected lines of lowest confidence, without near duplicates.

        Each row has its source text, and the teacher's proposal if there is one.
        """
        parameters = {"tenant": tenant, "meeting": meeting or ""}
        queue: list[Row] = []
        for row in self._store.run_query(LOW_CONFIDENCE_LINES_QUERY, **parameters):
            if len(queue) == MAX_REVIEW_LINE_COUNT:
                break
            if not any(_is_near_duplicate(row, queued_row) for queued_row in queue):
                queue.append(row)

        proposal_rows = self._store.run_query(TEACHER_PROPOSALS_QUERY, **parameters)
        proposals = {(row["task"], row["source"]): row for row in proposal_rows}
        add_source_texts(self._store, tenant, queue)
        for row in queue:
            task = LanguagePair(row["source_language"], row["language"]).task
            proposal = proposals.get((task, row["source"]), {})
            row["proposal"] = proposal.get("correction")
            row["proposed_by"] = proposal.get("labelled_by")
        return queue

    def suggest_glossary_terms(self, tenant: str, meeting: str | None) -> list[Row]:
        """Return the terms that users repeatedly substituted into recognized text."""
        term_counts = Counter[tuple[str, str]]()
        rows = self._store.run_query(ASR_CORRECTIONS_QUERY, tenant=tenant, meeting=meeting or "")
        for row in rows:
            for term in _find_substituted_terms(row["machine"], row["correction"]):
                term_counts[row["language"], term] += 1

        suggestions = []
        for (language, term), correction_count in term_counts.most_common(MAX_SUGGESTION_COUNT):
            is_frequent = correction_count >= MIN_TERM_CORRECTION_COUNT
            if is_frequent and len(term.encode()) >= MIN_TERM_BYTES:
                suggestions.append(
                    {"language": language, "term": term, "n_corrections": correction_count}
                )
        return suggestions


def _get_bucket_minutes(day_count: int) -> int:
    if day_count == 1:
        return DAY_CHART_BUCKET_MINUTES
    if day_count <= DAYS_PER_WEEK:
        return WEEK_CHART_BUCKET_MINUTES
    return LONG_CHART_BUCKET_MINUTES


def _is_near_duplicate(row: Row, other_row: Row) -> bool:
    return fuzz.token_set_ratio(row["text"], other_row["text"]) >= NEAR_DUPLICATE_SIMILARITY


def _find_substituted_terms(recognized_text: str, corrected_text: str) -> Iterator[str]:
    """Yield the short word sequences of `corrected_text` that replace recognized words."""
    corrected_words = split_into_words(corrected_text)
    matcher = SequenceMatcher(
        a=[normalize_word(word) for word in split_into_words(recognized_text)],
        b=[normalize_word(word) for word in corrected_words],
    )
    for operation, _, _, start, stop in matcher.get_opcodes():
        if operation == "replace" and stop - start <= MAX_TERM_WORD_COUNT:
            yield "".join(corrected_words[start:stop]).strip(TERM_TRIM_CHARACTERS)
