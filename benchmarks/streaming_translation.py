"""Latency, flicker and chrF of live translation from English to German.

PARALLEL_TEXT is a JSON Lines file with the fields `en` and `de`. Piper synthesizes the English.
"""

import asyncio

import click
import numpy as np
import sacrebleu

from benchmarks.common.arguments import parallel_text_argument
from benchmarks.common.json_lines import read_json_lines
from benchmarks.common.references import Reference
from benchmarks.common.results import record_result
from benchmarks.common.servers import MEETING, open_embedded_server
from benchmarks.common.speakers import Speaker
from benchmarks.common.streams import Stream
from benchmarks.common.translation_metrics import score_translations
from benchmarks.common.viewers import record_subtitle_events
from surtitle.audio.pcm import encode_s16le
from surtitle.schemas.transcript import is_in_language, text_of
from surtitle.streams.concurrency import run_in_background
from tests.support.events import merge_transcript
from tests.support.processes import run_command
from tests.support.speech import make_silence, synthesize_speech

PAUSE_DURATION_S = 1
FINAL_TRANSLATION_DELAY_S = 1


def select_evenly_spaced(rows, row_count):
    step = max(1, len(rows) // row_count)
    return rows[::step][:row_count]


def synthesize_stream(sentences):
    audio_parts = []
    for sentence in sentences:
        audio_parts.append(synthesize_speech(sentence))
        audio_parts.append(make_silence(PAUSE_DURATION_S))
    return Stream(encode_s16le(np.concatenate(audio_parts)), Reference("en", ""))


async def translate_live(stream):
    """Stream the speech to a server, and return the events that a viewer receives."""
    received_events = []
    speaker = Speaker(stream, MEETING)
    async with (
        open_embedded_server(preload=["en-de"]) as api_client,
        run_in_background(record_subtitle_events(api_client, received_events)),
    ):
        await speaker.stream_to_surtitle(api_client.session, api_client.base_url, translate_to="de")
        await asyncio.sleep(FINAL_TRANSLATION_DELAY_S)
    return received_events


def get_line_texts(transcript, language):
    return [
        text_of(line.committed)
        for line in transcript.get_lines()
        if is_in_language(line.latest, language)
    ]


def translate_offline(lines):
    """Translate each complete line with `surtitle translate`, the baseline for quality."""
    source_text = "\n".join(lines)
    return run_command("translate", "--from=en", "--to=de", stdin=source_text.encode()).stdout


def compute_chrf(hypothesis, reference):
    return round(sacrebleu.sentence_chrf(hypothesis, [reference]).score, 1)


@click.command(help=__doc__)
@parallel_text_argument
@click.option("--lines", "line_count", default=24, show_default=True)
def main(parallel_text_path, line_count):
    rows = select_evenly_spaced(read_json_lines(parallel_text_path), line_count)
    stream = synthesize_stream(row["en"] for row in rows)
    received_events = asyncio.run(translate_live(stream))

    transcript = merge_transcript(received.event for received in received_events)
    live_translation = " ".join(get_line_texts(transcript, "de"))
    offline_translation = translate_offline(get_line_texts(transcript, "en"))
    reference = " ".join(row["de"] for row in rows)
    metrics = score_translations([received_events])
    metrics["chrf_live"] = compute_chrf(live_translation, reference)
    metrics["chrf_offline"] = compute_chrf(offline_translation, reference)
    record_result("streaming_translation", metrics)


if __name__ == "__main__":
    main()
