"""The interface that the client's gateway and Kafka connections implement."""

from collections.abc import AsyncGenerator, AsyncIterable
from typing import Protocol

from surtitle.formats.subtitles import ExportOptions
from surtitle.schemas.events import LoadReport, MeetingEvent, Track

S16LE_BYTES_PER_SAMPLE = 2


class Connection(Protocol):
    """A connection to a running deployment."""

    async def send_audio(self, track: Track, pcm: AsyncIterable[bytes], sample_rate: int) -> None:
        """Open `track`, stream the mono s16le blocks of `pcm` to it, and end it."""

    def follow_meeting(
        self, tenant: str, meeting: str, language: str | None
    ) -> AsyncGenerator[MeetingEvent]:
        """Yield the subtitle and status events of `meeting` from its start, indefinitely."""

    async def set_glossary(self, tenant: str, meeting: str | None, data: bytes) -> int:
        """Replace a glossary with the CSV or XLSX file in `data`, and return its term count."""

    async def export_transcript(self, tenant: str, meeting: str, options: ExportOptions) -> str:
        """Render the subtitles that `meeting` has so far."""

    async def get_load_reports(self) -> list[LoadReport]:
        """Return the latest report of each running stage on each worker."""

    async def pin_load_level(self, stage: str, level: int | None) -> None:
        """Fix the load level of `stage`, or make it automatic if `level` is None."""

    async def close(self) -> None:
        """Release the connection's sockets."""
