"""Clients that stream audio in real time, and record the captions that they receive."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus

import aiohttp

from benchmarks.common.caption_metrics import CaptionHistory, CaptionSnapshot
from benchmarks.common.streams import Stream
from surtitle.audio.pcm import SAMPLE_RATE
from surtitle.client import in_real_time
from surtitle.streams.concurrency import run_in_background
from surtitle.text.scripts import normalize_script
from tests.support.deepgram import CLOSE_STREAM, get_alternative
from tests.support.error_rate import split_scoring_units

# Not a multiple of the frame duration, so that the speakers' frames do not coincide.
START_INTERVAL_S = 0.37
# The time after the end of the audio that a server has to send its last captions.
FINAL_CAPTION_TIMEOUT_S = 90


@dataclass
class Speaker:
    """Streams one recording into `meeting`, and records every change of its captions."""

    stream: Stream
    meeting: str
    is_rejected: bool = False
    warning_count: int = 0
    """The number of Surtitle's warnings, such as those for gaps in the transcript."""
    committed_text: str = ""
    unit_counts_by_model: Counter[str] = field(default_factory=Counter)
    """The number of scoring units that each of Surtitle's models committed."""
    _snapshots: list[CaptionSnapshot] = field(default_factory=list)
    _started_at_s: float = 0.0

    @property
    def caption_history(self) -> CaptionHistory:
        return CaptionHistory(self.stream.reference, self._snapshots)

    async def stream_to_surtitle(
        self, session: aiohttp.ClientSession, base_url: str, **extra_query: str
    ) -> None:
        """Stream to `/v1/listen`, and return when the server closes the connection."""
        query = {
            "encoding": "linear16",
            "sample_rate": SAMPLE_RATE,
            "interim_results": "true",
            "language": self.stream.reference.language,
            "meeting": self.meeting,
            **extra_query,
        }
        try:
            websocket = await session.ws_connect(f"{base_url}/v1/listen", params=query)
        except aiohttp.WSServerHandshakeError as error:
            if error.status != HTTPStatus.SERVICE_UNAVAILABLE:
                raise
            self.is_rejected = True
            return
        send_end_of_stream = partial(websocket.send_str, CLOSE_STREAM)
        async with websocket, run_in_background(self._send_audio(websocket, send_end_of_stream)):
            async for message in websocket:
                self._handle_listen_response(json.loads(message.data))

    async def stream_to_peer(self, session: aiohttp.ClientSession, base_url: str) -> None:
        """Stream to WhisperLiveKit's native `/asr`, which commits sooner than its `/v1/listen`."""
        websocket = await session.ws_connect(f"{base_url}/asr", max_msg_size=0)
        send_end_of_stream = partial(websocket.send_bytes, b"")
        async with websocket, run_in_background(self._send_audio(websocket, send_end_of_stream)):
            async for message in websocket:
                response = json.loads(message.data)
                if response.get("type") == "ready_to_stop":
                    return
                if "lines" in response:
                    line_texts = [line["text"] for line in response["lines"] if line["text"]]
                    language = self.stream.reference.language
                    self.committed_text = normalize_script(" ".join(line_texts), language)
                    tentative_text = normalize_script(response["buffer_transcription"], language)
                    self._record_snapshot(tentative_text)

    async def _send_audio(
        self,
        websocket: aiohttp.ClientWebSocketResponse,
        send_end_of_stream: Callable[[], Awaitable[None]],
    ) -> None:
        self._started_at_s = time.monotonic()
        with suppress(ConnectionError):
            async for block in in_real_time([self.stream.pcm]):
                await websocket.send_bytes(block)
            await send_end_of_stream()
        await asyncio.sleep(FINAL_CAPTION_TIMEOUT_S)
        await websocket.close()

    def _handle_listen_response(self, response: dict) -> None:
        match response["type"]:
            case "Error":
                self.is_rejected = True
            case "Warning":
                self.warning_count += 1
            case "Results":
                text = get_alternative(response)["transcript"]
                if response["is_final"]:
                    self.committed_text += f" {text}"
                    model_name = response["metadata"]["model_info"]["name"]
                    self.unit_counts_by_model[model_name] += len(split_scoring_units(text))
                    self._record_snapshot(tentative_text="")
                else:
                    self._record_snapshot(tentative_text=text)

    def _record_snapshot(self, tentative_text: str) -> None:
        elapsed_s = time.monotonic() - self._started_at_s
        self._snapshots.append(CaptionSnapshot(elapsed_s, self.committed_text, tentative_text))


async def run_staggered(
    coroutines: Iterable[Awaitable[None]],
    interval_s: float = START_INTERVAL_S,
    initial_delay_s: float = 0,
) -> None:
    """Start `coroutines` `interval_s` apart, and wait for all of them."""

    async def run_delayed(index, coroutine):
        await asyncio.sleep(initial_delay_s + index * interval_s)
        await coroutine

    await asyncio.gather(
        *(run_delayed(index, coroutine) for index, coroutine in enumerate(coroutines))
    )
