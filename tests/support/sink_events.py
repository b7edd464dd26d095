"""Builders of subtitle events with current timestamps, so that their rows have not expired."""

from msgspec.structs import replace

from surtitle.schemas.events import Correction, Update
from surtitle.schemas.transcript import interpolate_word_times
from surtitle.streams.clock import get_time_ms

NOW_MS = get_time_ms()
DEFAULT_DELAY_MS = 200
TRANSLATION_DURATION_MS = 9


def build_final_update(tenant, text, offset_ms=0, person="p", **fields):
    """Return a complete English line in meeting `m`, on a track that is named after `person`.

    `offset_ms` distinguishes the utterances of a track. `fields` override any field.
    """
    default_fields = {
        "tenant": tenant,
        "meeting": "m",
        "track": person,
        "person": person,
        "utterance": NOW_MS + offset_ms,
        "end_ms": NOW_MS,
        "sent_ms": NOW_MS + DEFAULT_DELAY_MS,
        "language": "en",
        "model": "asr",
        "index": 0,
        "final": True,
        "committed": interpolate_word_times(text, NOW_MS, NOW_MS),
    }
    return Update(**(default_fields | fields))


def build_german_translation(original, text):
    """Return the update that translates the English line `original` as `text`."""
    words = interpolate_word_times(text, start_ms=0, end_ms=TRANSLATION_DURATION_MS)
    return replace(original, language="de", source_language="en", committed=words)


def build_correction(update, text, at_ms=NOW_MS):
    """Return a user's correction of the line that `update` belongs to."""
    language = update.language if update.source_language else None
    return Correction(
        **update.track_ids, utterance=update.utterance, language=language, text=text, at_ms=at_ms
    )
