"""The protocol-independent part of ingesting one audio track."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus

from surtitle.gateway.context import GatewayContext
from surtitle.gateway.dispatcher import EventQueue
from surtitle.gateway.errors import ApiError, to_api_error
from surtitle.gateway.ingest.admission import (
    admit_track,
    require_active_meeting,
    require_speaker_capacity,
)
from surtitle.gateway.ingest.token_bucket import TokenBucket
from surtitle.gateway.track_registry import TrackLease
from surtitle.schemas.events import Audio, Flushed, MeetingEvent, Status, Track, Update
from surtitle.schemas.tenants import RETRY_AFTER_MS
from surtitle.schemas.topics import SETTINGS, STATUS
from surtitle.schemas.validation import validate_fields
from surtitle.streams.clock import get_time_ms
from surtitle.streams.track_writer import TrackWriter
from surtitle.streams.transport import TransportError

# After the initial burst, a client is throttled to twice real time.
MAX_AUDIO_MS_PER_S = 2000
MAX_AUDIO_BURST_MS = 60_000
# Indexed by the ASR stage's load level. Under load it runs less often, so shorter records would
# not reduce the latency.
BLOCKS_PER_RECORD_BY_LOAD_LEVEL = (1, 5, 7)


class IngestSession:
    """Writes a track's audio to the topic, and collects the results for that audio.

    Attributes:
        results: The track's `Update` and `Flushed` events, and the statuses that concern it.
        is_resumable: Whether the track stays open when the session closes without `end_track`.
        has_ended: Whether `end_track` has ended the track.
    """

    def __init__(self, gateway: GatewayContext, writer: TrackWriter, lease: TrackLease) -> None:
        self.writer = writer
        self.lease = lease
        self.results = EventQueue[MeetingEvent]()
        self.is_resumable = False
        self.has_ended = False
        self._gateway = gateway
        self._token_bucket = TokenBucket(MAX_AUDIO_MS_PER_S, MAX_AUDIO_BURST_MS)

    @property
    def lag_ms(self) -> int:
        """The wall-clock time since the track's epoch, minus the duration of its audio."""
        return get_time_ms() - self.writer.template.epoch_ms - self.writer.duration_ms

    def handle_event(self, event: MeetingEvent) -> None:
        """Add an event of the meeting to `results` if it concerns this track."""
        if isinstance(event, Status):
            if event.track in (None, self.writer.template.track):
                self.results.put(event)
        elif self.is_own_result(event):
            self.results.put(event)

    def is_own_result(self, event: MeetingEvent) -> bool:
        """Return whether `event` is an ASR result for this track and this epoch."""
        if not isinstance(event, Update | Flushed):
            return False
        template = self.writer.template
        return event.epoch_ms == template.epoch_ms and event.key == template.key

    async def write_audio(self, pcm: bytes) -> None:
        """Append audio to the track, and delay the caller if it exceeds the rate limit."""
        writer = self.writer
        require_active_meeting(self._gateway, writer.template)
        load_level = self._gateway.views.cluster_load.get_inherited_level(["asr"], get_time_ms())
        writer.blocks_per_record = BLOCKS_PER_RECORD_BY_LOAD_LEVEL[load_level]
        previous_duration_ms = writer.duration_ms
        await writer.write(pcm)
        written_ms = writer.duration_ms - previous_duration_ms
        delay_s = self._token_bucket.consume_tokens(written_ms, time.monotonic())
        if delay_s > 0:
            await asyncio.sleep(delay_s)

    async def raise_when_rejected(self) -> None:
        """Discard the results until a fatal status, for a protocol that returns no captions."""
        async for event in self.results:
            raise_if_fatal_status(event)

    async def end_track(self) -> None:
        """End the track, unless it has ended already or belongs to a newer connection."""
        if not self.has_ended and not self.lease.is_revoked:
            self.has_ended = True
            await self.writer.flush("end")


@asynccontextmanager
async def open_ingest_session(
    gateway: GatewayContext,
    track: Track,
    *,
    keep_settings: bool = False,
    audio_fields: Mapping[str, object] | None = None,
) -> AsyncIterator[IngestSession]:
    """Admit `track`, publish its settings, and end it after the block unless it is resumable.

    By default the audio is 16 kHz mono s16le, and its epoch is now. `audio_fields` overrides
    those fields of the `Audio` records. `keep_settings` keeps the settings after the track ends.
    """
    fields = {**track.track_ids, "epoch_ms": get_time_ms(), "offset": 0}
    if audio_fields is not None:
        fields.update(audio_fields)
    template = validate_fields(Audio, **fields)
    # A track that resumes was admitted before, and the workers still count it as a speaker.
    meeting_records = gateway.views.settings.get_meeting_records(track)
    is_resuming = template.offset > 0 and track.key in meeting_records
    if not is_resuming:
        require_speaker_capacity(gateway, track)
    with admit_track(gateway, track, keep_settings=keep_settings) as lease:
        # The settings of an RTP track were stored when its SSRC was registered.
        if track.rtp is None:
            await gateway.settings_writer.write_record(SETTINGS, track)
        session = IngestSession(gateway, TrackWriter(gateway.transport, template), lease)
        try:
            with gateway.dispatcher.subscribe(track.meeting_key, session.handle_event):
                yield session
        finally:
            if not session.is_resumable:
                with suppress(TransportError):
                    await session.end_track()


def raise_if_fatal_status(event: MeetingEvent) -> None:
    """Raise an `ApiError` if `event` reports that the track was rejected or the meeting ended."""
    if not isinstance(event, Status):
        return
    if event.is_fatal_for_track or event.kind == "ended":
        status = HTTPStatus.SERVICE_UNAVAILABLE if event.retry_after_ms else HTTPStatus.BAD_REQUEST
        raise ApiError(status, event.message)


async def report_rejection_and_back_off(
    gateway: GatewayContext, track: Track, error: Exception
) -> None:
    """Publish `error` on the status topic, for a protocol that has no error response.

    Then wait for the retry interval, so that the track's next packets do not repeat the report.
    """
    retry_after_ms = RETRY_AFTER_MS if to_api_error(error).is_retryable else None
    status = Status(
        **track.track_ids, kind="refused", message=str(error), retry_after_ms=retry_after_ms
    )
    with suppress(TransportError):
        await gateway.transport.send(STATUS, status)
    await asyncio.sleep(RETRY_AFTER_MS / 1000)
