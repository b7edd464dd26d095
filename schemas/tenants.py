"""Per-tenant configuration and the admission rule for new speakers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

DEFAULT_TENANT = "default"
RETRY_AFTER_MS = 5000

# The key of the configuration that applies to tenants without their own.
_WILDCARD_TENANT = "*"
# By priority: the fraction of the cluster's capacity up to which new speakers are admitted.
_CAPACITY_FRACTIONS = {"low": 0.75, "normal": 1.0, "high": 1.25}
_PRIORITY_BOOSTS_MS = {"low": -200, "normal": 0, "high": 200}


class TenantConfig(NamedTuple):
    """One entry of the `tenants` setting."""

    max_speakers: int | None = None
    """The maximum number of concurrently active tracks."""
    priority: Literal["low", "normal", "high"] = "normal"
    industry: Literal["sales", "software", "consulting", "teaching"] | None = None
    """Selects a list of stock phrases that the coach counts in addition to `fillers`."""
    fillers: tuple[str, ...] = ()
    tips: Path | None = None
    """A TOML file with additional coaching tips."""
    secret_terms: tuple[str, ...] = ()
    redact_captions: bool = False

    @property
    def priority_boost_ms(self) -> int:
        """The amount to subtract from the scheduling deadlines of the tenant's jobs."""
        return _PRIORITY_BOOSTS_MS[self.priority]

    def get_rejection_reason(
        self, tenant_speaker_count: int, total_speaker_count: int, capacity: float
    ) -> str | None:
        """Return why one more speaker is rejected, or None if the speaker is admitted."""
        if self.max_speakers is not None and tenant_speaker_count >= self.max_speakers:
            return f"the tenant's quota of {self.max_speakers} speakers is in use"
        if total_speaker_count >= capacity * _CAPACITY_FRACTIONS[self.priority]:
            return "the service is at capacity"
        return None


def get_tenant_config(tenants: Mapping[str, TenantConfig], name: str) -> TenantConfig:
    """Return the configuration of tenant `name`, falling back to `*` and then to the defaults."""
    if name in tenants:
        return tenants[name]
    if _WILDCARD_TENANT in tenants:
        return tenants[_WILDCARD_TENANT]
    return TenantConfig()
