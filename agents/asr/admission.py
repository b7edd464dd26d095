"""Admission control: limits a worker's concurrent speakers by the measured cost of a pass."""

from collections import Counter
from collections.abc import Sequence

from surtitle.agents.asr.pass_costs import PassCosts
from surtitle.models.recognition.base import Recognizer
from surtitle.streams.views.cluster_load import ClusterLoadView
from surtitle.streams.views.settings import SettingsView
from surtitle.streams.worker import WORKER_ID

# At capacity, each speaker gets one pass in this interval.
PASS_INTERVAL_AT_CAPACITY_MS = 1000
# Gateways reject new tracks at capacity. Tracks that are already connected may exceed it by this
# factor.
OVERCOMMIT_FACTOR = 1.2


class AdmissionController:
    """Estimates the worker's speaker capacity and applies the tenants' quotas and priorities."""

    def __init__(
        self,
        settings: SettingsView,
        cluster_load: ClusterLoadView,
        *,
        costs: PassCosts,
        last_models: Sequence[Recognizer],
        max_speakers: int | None,
    ) -> None:
        """The capacity assumes the costliest of `last_models`, which end the languages' lists.

        `max_speakers`, if set, overrides the estimated capacity.
        """
        self._settings = settings
        self._cluster_load = cluster_load
        self._costs = costs
        self._last_models = last_models
        self._max_speakers = max_speakers

    @property
    def capacity(self) -> int:
        """The number of concurrent speakers that the worker can transcribe in real time."""
        if self._max_speakers is not None:
            return self._max_speakers
        available_ms = self._costs.thread_count * PASS_INTERVAL_AT_CAPACITY_MS
        pass_ms = max(map(self._costs.get_pass_ms, self._last_models), default=available_ms)
        return max(1, int(available_ms / pass_ms))

    def get_rejection_reason(
        self, tenant: str, local_speaker_counts: Counter[str], now_ms: int
    ) -> str | None:
        """Return why `tenant` may not add a speaker, or None if it may.

        `local_speaker_counts` has this worker's other speakers, by tenant.
        """
        remote_speaker_count = self._cluster_load.count_speakers(
            tenant, now_ms, excluded_worker=WORKER_ID
        )
        tenant_speaker_count = local_speaker_counts[tenant] + remote_speaker_count
        capacity: float = self.capacity
        if self._max_speakers is None:
            capacity *= OVERCOMMIT_FACTOR
        return self._settings.get_tenant(tenant).get_rejection_reason(
            tenant_speaker_count, local_speaker_counts.total(), capacity
        )
