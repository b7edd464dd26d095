"""The view of every worker's load reports."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from surtitle.schemas.events import LoadReport
from surtitle.streams.views.settings import SettingsView

REPORT_TTL_MS = 3000
# Higher levels use a smaller model or drop tentative words, which helps no other stage.
MAX_INHERITED_LEVEL = 2


class _ReceivedReport(NamedTuple):
    """A worker's load report, with its arrival time."""

    report: LoadReport
    received_at_ms: int
    """On the local clock, because the workers' clocks may differ."""

    def is_current(self, now_ms: int) -> bool:
        return now_ms - self.received_at_ms < REPORT_TTL_MS


class ClusterLoadView:
    """The latest report of each stage on each live worker."""

    def __init__(self, settings: SettingsView) -> None:
        self._settings = settings
        self._entries: dict[str, _ReceivedReport] = {}

    def add_report(self, report: LoadReport, now_ms: int) -> None:
        """Store `report`, and discard the reports of workers that have stopped reporting."""
        self._entries = {
            key: entry for key, entry in self._entries.items() if entry.is_current(now_ms)
        }
        self._entries[report.key] = _ReceivedReport(report, now_ms)

    def get_reports(self, now_ms: int) -> list[LoadReport]:
        return [entry.report for entry in self._entries.values() if entry.is_current(now_ms)]

    def count_speakers(self, tenant: str, now_ms: int, *, excluded_worker: str = "") -> int:
        """Return the tenant's active speakers on all workers except `excluded_worker`."""
        return sum(
            report.speakers.get(tenant, 0)
            for report in self.get_reports(now_ms)
            if report.worker != excluded_worker
        )

    def get_rejection_reason(self, tenant: str, now_ms: int) -> str | None:
        """Return why the tenant may not open another track, or None if it may."""
        capacities = []
        total_speaker_count = 0
        for report in self.get_reports(now_ms):
            if report.capacity is not None:
                capacities.append(report.capacity)
                total_speaker_count += sum(report.speakers.values())
        capacity = sum(capacities) if capacities else math.inf
        tenant_speaker_count = self.count_speakers(tenant, now_ms)
        tenant_config = self._settings.get_tenant(tenant)
        return tenant_config.get_rejection_reason(
            tenant_speaker_count, total_speaker_count, capacity
        )

    def get_inherited_level(self, stage_names: Sequence[str], now_ms: int) -> int:
        """Return the highest load level among `stage_names`, up to `MAX_INHERITED_LEVEL`."""
        reports = self.get_reports(now_ms)
        levels = [report.level for report in reports if report.stage in stage_names]
        highest_level = max(levels, default=0)
        return min(highest_level, MAX_INHERITED_LEVEL)
