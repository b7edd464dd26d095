"""Converts a track's updates to the response messages of Deepgram's live protocol."""

import hashlib
import re
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from surtitle.gateway.ingest.confidence import compute_mean_confidence
from surtitle.gateway.ingest.deepgram.options import ListenOptions
from surtitle.schemas.events import Update, Word
from surtitle.schemas.transcript import text_of

type Response = dict[str, Any]

SURROUNDING_PUNCTUATION_PATTERN = re.compile(r"^\W+|\W+$")
# A client computes `final_until` from rounded times.
RESUME_TOLERANCE_S = 0.001
DURATION_DECIMAL_PLACES = 3
# Deepgram's channel index and channel count. All input is downmixed to one channel.
MONO_CHANNEL_INDEX = [0, 1]


class ResponseBuilder:
    """Builds the responses of one connection. Their times are seconds since the track's epoch.

    Each committed word is sent exactly once, in an `is_final` result, even if updates are
    redelivered. The tentative words form the interim result.
    """

    def __init__(self, options: ListenOptions, epoch_ms: int) -> None:
        self._options = options
        self._epoch_ms = epoch_ms
        self._request_id = str(uuid.uuid4())
        self._audio_digest = hashlib.sha256()
        self._model_name = ""
        self._final_until_s = options.final_until
        self._last_word_end_s = options.final_until
        # An update of an utterance that started before this time is a redelivery.
        self._min_utterance_ms = 0
        # The number of committed words of the current utterance that have been consumed.
        self._committed_word_count = 0

    def record_audio(self, chunk: bytes) -> None:
        """Add `chunk` to the digest that the `Metadata` response reports."""
        self._audio_digest.update(chunk)

    def build_update_responses(self, update: Update) -> list[Response]:
        """Return the responses for the part of `update` that the client has not received."""
        if update.utterance < self._min_utterance_ms:
            return []
        new_words = self._consume_committed_words(update)
        self._model_name = update.model
        if self._was_sent_before_resume(update, update.end_ms):
            return []
        new_words = [
            word for word in new_words if not self._was_sent_before_resume(update, word.end_ms)
        ]

        responses = []
        if new_words or update.final:
            responses.append(self._build_final_result(update, new_words))
        if self._options.interim_results and (update.tentative or not responses):
            responses.append(self._build_interim_result(update))
        if update.final and self._options.utterance_end_ms:
            responses.append(self._build_utterance_end())
        return responses

    def build_finalize_response(self) -> Response:
        """Return the empty final result that acknowledges a `Finalize` message."""
        alternative = {"transcript": "", "confidence": 0.0, "languages": [], "words": []}
        response = self._build_result(alternative, self._final_until_s, is_final=True)
        response["from_finalize"] = True
        return response

    def build_metadata_response(self, duration_ms: int) -> Response:
        """Return the last response of a connection, which received `duration_ms` of audio."""
        created_at = datetime.fromtimestamp(self._epoch_ms / 1000, UTC)
        return {
            "type": "Metadata",
            "transaction_key": "deprecated",
            "request_id": self._request_id,
            "sha256": self._audio_digest.hexdigest(),
            "created": created_at.isoformat(),
            "duration": duration_ms / 1000,
            "channels": self._options.channels,
        }

    def _consume_committed_words(self, update: Update) -> list[Word]:
        """Return the committed words of `update` that no earlier update contained."""
        if update.utterance > self._min_utterance_ms:
            self._min_utterance_ms = update.utterance
            self._committed_word_count = 0
        duplicate_count = max(0, self._committed_word_count - update.index)
        new_words = update.committed[duplicate_count:]
        self._committed_word_count += len(new_words)
        if update.final:
            self._min_utterance_ms = update.utterance + 1
        return new_words

    def _to_offset_s(self, update: Update, time_ms: int) -> float:
        """Convert a Unix time in `update` to an offset in the client's audio."""
        return (time_ms - self._epoch_ms - update.shift_ms) / 1000

    def _was_sent_before_resume(self, update: Update, end_ms: int) -> bool:
        """Return whether an earlier connection delivered the final results up to `end_ms`."""
        if not self._options.final_until:
            return False
        return self._to_offset_s(update, end_ms) <= self._options.final_until + RESUME_TOLERANCE_S

    def _build_final_result(self, update: Update, words: Sequence[Word]) -> Response:
        """Return an `is_final` result for `words`, and advance the finalized time to its end."""
        if words:
            self._last_word_end_s = self._to_offset_s(update, words[-1].end_ms)
        end_s = self._to_offset_s(update, update.end_ms) if update.final else self._last_word_end_s
        alternative = self._build_alternative(update, words)
        response = self._build_result(alternative, end_s, is_final=True)
        response["speech_final"] = update.final
        self._final_until_s = max(self._final_until_s, end_s)
        return response

    def _build_interim_result(self, update: Update) -> Response:
        end_s = self._to_offset_s(update, update.end_ms)
        alternative = self._build_alternative(update, update.tentative)
        return self._build_result(alternative, end_s, is_final=False)

    def _build_utterance_end(self) -> Response:
        return {
            "type": "UtteranceEnd",
            "channel": MONO_CHANNEL_INDEX,
            "last_word_end": self._last_word_end_s,
        }

    def _build_alternative(self, update: Update, words: Sequence[Word]) -> dict[str, Any]:
        return {
            "transcript": text_of(words),
            "confidence": compute_mean_confidence(words),
            "languages": [update.language],
            "words": [self._build_word(update, word) for word in words],
        }

    def _build_word(self, update: Update, word: Word) -> dict[str, Any]:
        return {
            "word": SURROUNDING_PUNCTUATION_PATTERN.sub("", word.text).lower(),
            "punctuated_word": word.text.strip(),
            "start": self._to_offset_s(update, word.start_ms),
            "end": self._to_offset_s(update, word.end_ms),
            "confidence": word.confidence,
        }

    def _build_result(
        self, alternative: dict[str, Any], end_s: float, *, is_final: bool
    ) -> Response:
        """Return a `Results` message that spans from the last final result to `end_s`."""
        start_s = self._final_until_s
        duration_s = max(0.0, end_s - start_s)
        model_info = {"name": self._model_name, "version": "", "arch": ""}
        return {
            "type": "Results",
            "channel_index": MONO_CHANNEL_INDEX,
            "start": start_s,
            "duration": round(duration_s, DURATION_DECIMAL_PLACES),
            "is_final": is_final,
            "speech_final": False,
            "from_finalize": False,
            "channel": {"alternatives": [alternative]},
            "metadata": {
                "request_id": self._request_id,
                "model_info": model_info,
                "model_uuid": "",
            },
        }
