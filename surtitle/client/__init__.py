"""The Python client: sends audio and follows subtitles, through a gateway or through Kafka.

Importing it loads no model.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from surtitle.client.connection import S16LE_BYTES_PER_SAMPLE, Connection
from surtitle.client.urls import get_gateway_url
from surtitle.errors import SurtitleError
from surtitle.formats.subtitles import ExportOptions
from surtitle.schemas.events import MeetingEvent, Track
from surtitle.schemas.validation import validate_fields
from surtitle.settings import Settings, load_settings
from surtitle.text.languages import normalize_language_code

__all__ = ["Client", "connect", "in_real_time"]

DEFAULT_SAMPLE_RATE = 16_000
BLOCK_DURATION_MS = 40


class Client:
    """The operations of one tenant on a running deployment. Create one with `connect`."""

    def __init__(self, connection: Connection, tenant: str) -> None:
        self.connection = connection
        self._tenant = tenant

    async def speak(
        self,
        pcm: AsyncIterable[bytes],
        *,
        meeting: str,
        track: str,
        rate: int = DEFAULT_SAMPLE_RATE,
        speaker: str | None = None,
        person: str | None = None,
        shared: bool = False,
        languages: Sequence[str] = (),
        translate_to: Sequence[str] = (),
    ) -> None:
        """Stream the mono s16le blocks of `pcm`, sampled at `rate` Hz, to `track` of `meeting`.

        Raises `SurtitleError` if the service rejects the track.
        """
        track_settings = validate_fields(
            Track,
            tenant=self._tenant,
            meeting=meeting,
            track=track,
            speaker=speaker,
            person=person,
            shared=shared,
            languages=languages,
            translate_to=translate_to,
        )
        await self.connection.send_audio(track_settings, pcm, rate)

    def follow(self, meeting: str, language: str | None = None) -> AsyncGenerator[MeetingEvent]:
        """Yield the subtitle and status events of `meeting` from its start, indefinitely.

        Through a gateway, the meeting is translated into `language` while the generator is open.
        """
        language_code = normalize_language_code(language) if language else None
        return self.connection.follow_meeting(self._tenant, meeting, language_code)

    async def set_glossary(self, data: bytes, meeting: str | None = None) -> int:
        """Replace the glossary of `meeting`, or of the tenant, and return its term count.

        `data` is the content of a CSV or XLSX file.
        """
        return await self.connection.set_glossary(self._tenant, meeting, data)

    async def export(self, meeting: str, **options: object) -> str:
        """Render the subtitles so far. `options` are `format`, `language` and `bilingual`."""
        export_options = validate_fields(ExportOptions, **options)
        return await self.connection.export_transcript(self._tenant, meeting, export_options)


@asynccontextmanager
async def connect(**overrides: Any) -> AsyncIterator[Client]:
    """Connect to a deployment.

    `overrides` may contain any setting, such as `broker`, or `url` and `api_key`. The others come
    from the environment and the TOML file.
    """
    has_explicit_broker = bool(overrides.get("broker"))
    if has_explicit_broker and overrides.get("url"):
        raise SurtitleError("broker and url are mutually exclusive: give only one")
    settings = load_settings(**overrides)
    connection = await _open_connection(settings, prefer_kafka=has_explicit_broker)
    try:
        yield Client(connection, settings.tenant)
    finally:
        await connection.close()


async def _open_connection(settings: Settings, *, prefer_kafka: bool) -> Connection:
    """Open one type of connection, and import only its dependencies.

    If both `broker` and `url` are set, the gateway is used unless `prefer_kafka` is true.
    """
    kafka_config = settings.get_kafka_config()
    if kafka_config and (prefer_kafka or not settings.url):
        from surtitle.client.kafka import KafkaConnection
        from surtitle.streams.kafka.transport import KafkaTransport

        return KafkaConnection(await KafkaTransport.connect(kafka_config), settings.cues)

    from surtitle.client.gateway import GatewayConnection

    return GatewayConnection(get_gateway_url(settings), settings.api_key)


async def in_real_time(
    pcm: Iterable[bytes], rate: int = DEFAULT_SAMPLE_RATE
) -> AsyncGenerator[bytes]:
    """Yield recorded mono s16le `pcm`, sampled at `rate` Hz, in blocks paced like live audio."""
    loop = asyncio.get_running_loop()
    samples_per_block = rate * BLOCK_DURATION_MS // 1000
    block_size = samples_per_block * S16LE_BYTES_PER_SAMPLE
    # An absolute deadline, so that sleep overshoot does not accumulate.
    deadline_s = loop.time()
    for chunk in pcm:
        for offset in range(0, len(chunk), block_size):
            block = chunk[offset : offset + block_size]
            deadline_s += len(block) / S16LE_BYTES_PER_SAMPLE / rate
            await asyncio.sleep(deadline_s - loop.time())
            yield block
