"""The buffered speech between two pauses. Times are on the track's clock."""

from collections import deque
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from surtitle.agents.asr.frame_decoder import EMPTY_AUDIO
from surtitle.agents.asr.segmenter import SpeechChunk
from surtitle.agents.asr.voice_activity import VoiceActivity
from surtitle.audio.pcm import SAMPLES_PER_MS, FloatArray
from surtitle.models.vad import CHUNK_SAMPLES

# The VAD detects an onset approximately this late.
VAD_LATENCY_SAMPLES = 80 * SAMPLES_PER_MS
VAD_CHUNK_MS = CHUNK_SAMPLES // SAMPLES_PER_MS
# A longer silence within a segment is a hesitation, after which the first words have priority.
MIN_HESITATION_MS = 300


@dataclass
class SpeechSegment:
    """The part of a speech segment that has arrived."""

    start_ms: int
    onset_ms: int
    """The estimated start of the speech, at the end of the pre-roll."""
    pending_audio: deque[FloatArray] = field(default_factory=deque)
    """The chunks that are not yet in the window."""
    sample_count: int = 0
    processed_sample_count: int = 0
    activity: VoiceActivity = field(default_factory=VoiceActivity)
    voiced_until_ms: int = 0
    phrase_start_ms: int = 0
    """When the speech started, or last resumed after a hesitation."""
    is_closed: bool = False
    """Whether its last chunk has arrived."""
    language: str | None = None
    """The language of its first phrase, if the segment was split off at a change of language."""
    retry_count: int = 0
    """How often its first uncommitted speech has been decoded again for giving no words."""

    @classmethod
    def from_first_chunk(cls, chunk: SpeechChunk) -> Self:
        """Return the segment that starts with `chunk`, which includes the pre-roll."""
        onset_position = max(chunk.position, chunk.end_position - VAD_LATENCY_SAMPLES)
        segment = cls(
            start_ms=chunk.position // SAMPLES_PER_MS, onset_ms=onset_position // SAMPLES_PER_MS
        )
        segment.append_chunk(chunk)
        return segment

    @property
    def duration_ms(self) -> int:
        return self.sample_count // SAMPLES_PER_MS

    @property
    def end_ms(self) -> int:
        return self.start_ms + self.duration_ms

    @property
    def processed_until_ms(self) -> int:
        return self.start_ms + self.processed_sample_count // SAMPLES_PER_MS

    @property
    def pending_sample_count(self) -> int:
        return self.sample_count - self.processed_sample_count

    def append_chunk(self, chunk: SpeechChunk) -> None:
        """Buffer `chunk`, and update the voice activity."""
        self.pending_audio.append(chunk.audio)
        self.sample_count += len(chunk.audio)
        self.is_closed = chunk.ends_segment
        if chunk.is_voiced:
            if self.end_ms - self.voiced_until_ms > MIN_HESITATION_MS:
                self.phrase_start_ms = self.end_ms
            self.voiced_until_ms = self.end_ms
            # Any audio before the VAD's own chunk is the pre-roll.
            self.activity.add_span(self.end_ms - VAD_CHUNK_MS, self.end_ms)

    def pop_pending_audio(self, sample_count: int) -> list[FloatArray]:
        """Remove the first `sample_count` pending samples, or all if there are fewer."""
        chunks: list[FloatArray] = []
        while self.pending_audio and sample_count > 0:
            chunk = self.pending_audio.popleft()
            self.processed_sample_count += len(chunk)
            self.restore_pending_audio(chunk[sample_count:])
            chunks.append(chunk[:sample_count])
            sample_count -= len(chunk)
        return chunks

    def restore_pending_audio(self, audio: FloatArray) -> None:
        """Mark `audio`, the last samples that were popped, as pending again."""
        if len(audio) > 0:
            self.pending_audio.appendleft(audio)
            self.processed_sample_count -= len(audio)

    def read_pending_audio(self, sample_count: int) -> FloatArray:
        """Return up to `sample_count` of the first pending samples, without removing them."""
        chunks = [EMPTY_AUDIO]
        read_count = 0
        for chunk in self.pending_audio:
            if read_count >= sample_count:
                break
            chunks.append(chunk[: sample_count - read_count])
            read_count += len(chunk)
        return np.concatenate(chunks)

    def split_at(self, time_ms: int) -> SpeechSegment:
        """Close this segment at `time_ms`, which is in its pending audio. Return the remainder."""
        kept_count = (time_ms - self.start_ms) * SAMPLES_PER_MS
        kept_chunks = self.pop_pending_audio(kept_count - self.processed_sample_count)
        remainder = SpeechSegment(
            start_ms=time_ms,
            onset_ms=time_ms,
            pending_audio=self.pending_audio,
            sample_count=self.sample_count - kept_count,
            activity=self.activity.split_at(time_ms),
            voiced_until_ms=max(self.voiced_until_ms, time_ms),
            is_closed=self.is_closed,
        )
        self.pending_audio = deque()
        for chunk in reversed(kept_chunks):
            self.restore_pending_audio(chunk)
        self.sample_count = kept_count
        self.voiced_until_ms = self.activity.end_ms
        self.is_closed = True
        return remainder
