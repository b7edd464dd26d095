"""`surtitle coach`: builds speaking reports from a recording or a JSON transcript."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from surtitle.agents.feedback.report import SpeakerReport, build_report
from surtitle.agents.feedback.speech_metrics import Disfluency
from surtitle.agents.feedback.turn_taking import get_speaker_id
from surtitle.agents.fillers.inference import classify_words
from surtitle.app.model_provider import ModelProvider
from surtitle.errors import SurtitleError
from surtitle.formats.files import decode_utf8, read_file_bytes
from surtitle.models.fillers.features import SpokenWord, split_passages
from surtitle.offline.caption import RECORDING_NAME, CaptionOptions, caption_recording
from surtitle.offline.views import OFFLINE_TENANT, get_champion
from surtitle.schemas.coaching import AnnotatedUtterance
from surtitle.schemas.events import MAX_MS, MAX_TEXT_LENGTH, Word
from surtitle.schemas.rollouts import FILLERS_TASK
from surtitle.schemas.transcript import interpolate_word_times
from surtitle.streams.views.registry import Views
from surtitle.text.languages import normalize_language_code
from surtitle.text.words import UNSPACED_SCRIPT_PATTERN

DEFAULT_CONFIDENCE = 1.0

_TimestampMs = Annotated[float, msgspec.Meta(ge=0, le=MAX_MS)]


class _TranscriptWord(msgspec.Struct):
    """An entry of a JSON transcript. Other tools may put several words in `text`."""

    text: Annotated[str, msgspec.Meta(max_length=MAX_TEXT_LENGTH)]
    start_ms: _TimestampMs
    end_ms: _TimestampMs
    speaker: str | int | None = None
    confidence: float | None = None


class _TranscriptFile(msgspec.Struct):
    """The fields of `surtitle caption --format json` that the coach reads."""

    words: list[_TranscriptWord]
    language: str | None = None


class CoachingResult(msgspec.Struct):
    """The output of `surtitle coach`."""

    fillers: list[Disfluency]
    """The disfluencies of all speakers, in chronological order."""
    speakers: list[SpeakerReport]


def coach_file(
    model_provider: ModelProvider,
    views: Views,
    path: Path,
    languages: Sequence[str],
    *,
    diarize: bool,
) -> CoachingResult:
    """Report on each speaker in `path`. `languages` and `diarize` apply only to a recording."""
    if path.suffix.lower() == ".json":
        utterances = _annotate_transcript(model_provider, views, _read_transcript(path))
    else:
        options = CaptionOptions(languages, diarize=diarize, extra_stages=("alignment", "fillers"))
        utterances = _annotate_recording(model_provider, views, path, options)

    tip_library = model_provider.load_tip_library(model_provider.settings.tenant)
    reports = []
    disfluencies = []
    for speaker_id in dict.fromkeys(map(get_speaker_id, utterances)):
        report = build_report(
            utterances, speaker_id, profile=None, meeting_kind="", tip_library=tip_library
        )
        if report:
            reports.append(report)
            disfluencies.extend(report.fillers)
    disfluencies.sort(key=lambda disfluency: disfluency.start_ms)
    return CoachingResult(disfluencies, reports)


def _annotate_recording(
    model_provider: ModelProvider, views: Views, path: Path, options: CaptionOptions
) -> list[AnnotatedUtterance]:
    """Run the pipeline over the recording, and merge the tracks of its chunks into one."""
    events = asyncio.run(caption_recording(model_provider, views, path, options))
    return [
        msgspec.structs.replace(event, track=RECORDING_NAME)
        for event in events
        if isinstance(event, AnnotatedUtterance)
    ]


def _read_transcript(path: Path) -> _TranscriptFile:
    text = decode_utf8(read_file_bytes(path))
    try:
        return msgspec.json.decode(text, type=_TranscriptFile, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise SurtitleError(f"{path} is not the JSON that `caption` writes: {error}") from None


def _annotate_transcript(
    model_provider: ModelProvider, views: Views, transcript: _TranscriptFile
) -> list[AnnotatedUtterance]:
    """Split each speaker's words into utterances on a separate track, and label their fillers."""
    classifier = model_provider.load_filler_classifier(get_champion(views, FILLERS_TASK))
    tenant_config = views.settings.get_tenant(OFFLINE_TENANT)
    language = normalize_language_code(transcript.language or _infer_language(transcript))
    words_by_speaker = _group_words_by_speaker(transcript)
    utterances = []
    for track_index, (speaker, words) in enumerate(words_by_speaker.items()):
        spoken_words = [SpokenWord(word.text, word.start_ms, word.end_ms) for word in words]
        for passage in split_passages(spoken_words):
            passage_words = words[passage]
            utterance = AnnotatedUtterance(
                meeting=RECORDING_NAME,
                track=str(track_index),
                speaker=speaker,
                model=classifier.name,
                utterance=passage_words[0].start_ms,
                language=language,
                words=passage_words,
                kinds=classify_words(classifier, passage_words, tenant_config),
            )
            utterances.append(utterance)
    return utterances


def _group_words_by_speaker(transcript: _TranscriptFile) -> dict[str | None, list[Word]]:
    """Split each entry into timed words. The key None has the entries without a speaker."""
    words_by_speaker: defaultdict[str | None, list[Word]] = defaultdict(list)
    for entry in transcript.words:
        speaker = None if entry.speaker is None else str(entry.speaker)
        confidence = DEFAULT_CONFIDENCE if entry.confidence is None else entry.confidence
        start_ms = round(entry.start_ms)
        end_ms = max(start_ms, round(entry.end_ms))
        for word in interpolate_word_times(entry.text, start_ms, end_ms):
            words_by_speaker[speaker].append(msgspec.structs.replace(word, confidence=confidence))
    return words_by_speaker


def _infer_language(transcript: _TranscriptFile) -> str:
    """Assume Chinese if any word is in a script without spaces, and English otherwise."""
    is_unspaced = any(UNSPACED_SCRIPT_PATTERN.search(word.text) for word in transcript.words)
    return "zh" if is_unspaced else "en"
