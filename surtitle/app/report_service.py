"""Provides the gateway with coaching reports and meeting minutes."""

from collections.abc import Sequence
from pathlib import Path
from typing import override

from surtitle.agents.feedback.report import SpeakerReport, build_report
from surtitle.app.model_provider import ModelProvider
from surtitle.errors import SurtitleError
from surtitle.minutes.markdown import render_markdown
from surtitle.minutes.writer import write_minutes
from surtitle.schemas.coaching import AnnotatedUtterance, Minutes, Profile
from surtitle.schemas.events import Meeting
from surtitle.schemas.services import ReportProvider
from surtitle.schemas.transcript import Line


class ReportService(ReportProvider):
    """Generates reports with the configured tips, language model and minutes template."""

    def __init__(self, model_provider: ModelProvider) -> None:
        self._model_provider = model_provider
        template_path = model_provider.settings.minutes_template
        self._minutes_template = _read_template(template_path) if template_path else None

    @override
    def build_report(
        self,
        utterances: Sequence[AnnotatedUtterance],
        person: str,
        profile: Profile | None,
        meeting_kind: str,
    ) -> SpeakerReport | None:
        if not utterances:
            return None
        tip_library = self._model_provider.load_tip_library(utterances[0].tenant)
        return build_report(utterances, person, profile, meeting_kind, tip_library)

    @override
    def write_minutes(self, meeting: Meeting, lines: Sequence[Line]) -> Minutes:
        chat_model = self._model_provider.load_chat_model()
        return write_minutes(meeting, lines, chat_model, self._minutes_template)

    @override
    def render_markdown(self, minutes: Minutes, meeting: Meeting, lines: Sequence[Line]) -> str:
        return render_markdown(minutes, meeting, lines)


def _read_template(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise SurtitleError(f"cannot read minutes_template {path}: {error}") from None
