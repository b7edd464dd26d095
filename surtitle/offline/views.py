"""Builds the views that an offline command uses in place of a running service's."""

from surtitle.ipc.topics import SharedTopics
from surtitle.schemas.rollouts import ModelVersion, Rollout
from surtitle.schemas.tenants import DEFAULT_TENANT
from surtitle.schemas.topics import ROLLOUTS
from surtitle.settings import Settings
from surtitle.streams.views.registry import Views

# The tenant of all offline events, whichever tenant the command runs for.
OFFLINE_TENANT = DEFAULT_TENANT


def load_tenant_views(settings: Settings) -> Views:
    """Return views with the configuration and champions of `settings.tenant`, as `OFFLINE_TENANT`.

    Challengers are omitted, so that offline commands take no part in a shadow or a canary.
    """
    views = Views({OFFLINE_TENANT: settings.get_tenant(settings.tenant)})
    for rollout in SharedTopics(settings).read_latest(ROLLOUTS).values():
        if rollout.tenant != settings.tenant:
            continue
        champion_only = Rollout(tenant=OFFLINE_TENANT, task=rollout.task, champion=rollout.champion)
        views.apply(champion_only, now_ms=0)
    return views


def get_champion(views: Views, task: str) -> ModelVersion | None:
    """Return the fine-tuned model that serves `task`, or None if the base model does."""
    rollout = views.rollouts.get(f"{OFFLINE_TENANT}/{task}")
    return rollout.champion if rollout else None
