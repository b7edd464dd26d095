"""Interfaces that the gateway needs from packages it must not import. All methods block."""

from collections.abc import Sequence
from typing import Any, Protocol

from surtitle.schemas.coaching import AnnotatedUtterance, Minutes, Profile
from surtitle.schemas.events import Meeting
from surtitle.schemas.transcript import Line


class ReportProvider(Protocol):
    """Generates coaching reports and meeting minutes."""

    def build_report(
        self,
        utterances: Sequence[AnnotatedUtterance],
        person: str,
        profile: Profile | None,
        meeting_kind: str,
    ) -> object:
        """Return the coaching report of `person`, or None if they did not speak.

        `utterances` are those of all participants.
        """

    def write_minutes(self, meeting: Meeting, lines: Sequence[Line]) -> Minutes:
        """Generate minutes from the transcript `lines`."""

    def render_markdown(self, minutes: Minutes, meeting: Meeting, lines: Sequence[Line]) -> str:
        """Render `minutes` as Markdown, followed by the `lines` that they cite."""


class AnalyticsProvider(Protocol):
    """Queries the store. Every method raises `StoreError` if the store is unavailable."""

    def get_dashboard(self, tenant: str, day_count: int) -> dict[str, list[dict[str, Any]]]:
        """Return the rows of each dashboard table for the last `day_count` days."""

    def get_review_queue(self, tenant: str, meeting: str | None) -> list[dict[str, Any]]:
        """Return the lines whose correction would be most valuable."""

    def suggest_glossary_terms(self, tenant: str, meeting: str | None) -> list[dict[str, Any]]:
        """Return candidate terms for the glossary."""
