"""The time from the start of a glossary upload until a viewer receives a translation that uses it.

The gateway and the other stages are separate processes on Kafka.
"""

import asyncio
import itertools
import time

import click

from benchmarks.common.percentiles import summarize_latencies
from benchmarks.common.results import record_result
from benchmarks.common.servers import open_split_deployment
from benchmarks.common.synthetic_data import (
    LARGE_GLOSSARY_SIZE,
    TYPICAL_GLOSSARY_SIZE,
    generate_names,
)
from tests.support.api_client import join_committed_text
from tests.support.waiting import receive_until

UPLOAD_COUNT = 10
UPLOAD_INTERVAL_S = 0.5
PROBE_TERM = "budget"
PROBE_SENTENCE = f"The {PROBE_TERM}."


class TranslationProbe:
    """Requests translations of `PROBE_SENTENCE`, each time on a new text track."""

    def __init__(self, api_client, subtitle_websocket):
        self._api_client = api_client
        self._subtitle_websocket = subtitle_websocket
        self._track_indices = itertools.count()

    async def request_translation(self):
        track = f"t{next(self._track_indices)}"
        await self._api_client.send_text_lines(PROBE_SENTENCE, track=track)
        update = await receive_until(
            self._subtitle_websocket, lambda event: event.get("source_language")
        )
        return join_committed_text(update)

    async def wait_for_term(self, target_term):
        """Request translations until one contains `target_term`."""
        while True:
            translation = await self.request_translation()
            if target_term in translation:
                return


async def measure_update_latencies(api_client, probe, term_count):
    """Upload glossaries of `term_count` terms, each with a new translation of `PROBE_TERM`."""
    padding_rows = "".join(f"{name},{name}\n" for name in generate_names(term_count))
    latencies_s = []
    for target_term in generate_names(UPLOAD_COUNT, seed=term_count):
        await asyncio.sleep(UPLOAD_INTERVAL_S)
        started_at_s = time.monotonic()
        glossary_csv = f"en,de\n{PROBE_TERM},{target_term}\n{padding_rows}"
        await api_client.request("PUT", "glossary", data=glossary_csv.encode())
        await probe.wait_for_term(target_term)
        latencies_s.append(time.monotonic() - started_at_s)
    return latencies_s


async def measure_glossary_sizes():
    async with open_split_deployment() as api_client:
        await api_client.request("PUT", "", {"translate_to": ["de"]})
        async with api_client.connect_websocket("subtitles") as subtitle_websocket:
            probe = TranslationProbe(api_client, subtitle_websocket)
            # Warm up the translation stage.
            await probe.request_translation()
            for term_count in (TYPICAL_GLOSSARY_SIZE, LARGE_GLOSSARY_SIZE):
                latencies_s = await measure_update_latencies(api_client, probe, term_count)
                metrics = summarize_latencies(latencies_s)
                record_result(f"glossary_update_latency:{term_count}", metrics)


@click.command(help=__doc__)
def main():
    asyncio.run(measure_glossary_sizes())


if __name__ == "__main__":
    main()
