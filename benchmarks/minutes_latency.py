"""The time to extract minutes without a language model, for one hour and for ten hours of speech.

TEXT_DIRECTORY holds `disfluency_ami.jsonl`, with the fields `speaker` and `text`.
"""

import time
from itertools import cycle, islice

import click

from benchmarks.common.arguments import text_directory_argument
from benchmarks.common.json_lines import read_json_lines
from benchmarks.common.results import record_result
from surtitle.minutes.writer import write_minutes
from surtitle.schemas.events import Meeting
from tests.support.transcripts import make_lines

LINES_PER_HOUR = 900
MEETING_DURATIONS_HOURS = (1, 10)


@click.command(help=__doc__)
@text_directory_argument
def main(text_directory):
    rows = read_json_lines(text_directory / "disfluency_ami.jsonl")
    dialogue = [(row["speaker"], row["text"]) for row in rows]
    for duration_hours in MEETING_DURATIONS_HOURS:
        line_count = duration_hours * LINES_PER_HOUR
        lines = make_lines(islice(cycle(dialogue), line_count))
        started_at_s = time.perf_counter()
        minutes = write_minutes(Meeting(meeting="m"), lines, chat_model=None, template=None)
        elapsed_s = time.perf_counter() - started_at_s
        metrics = {"elapsed_s": round(elapsed_s, 2), "item_count": len(minutes.items)}
        record_result(f"minutes_latency:{duration_hours}h", metrics)


if __name__ == "__main__":
    main()
