"""Reads and publishes rollouts.

The `rollouts` topic is the source of truth, and the registry's aliases only mirror it. A registry
outage therefore cannot block a rollback.
"""

from surtitle.flywheel.registry import ModelRegistry
from surtitle.flywheel.topic_client import EventWrite, TopicClient
from surtitle.models.errors import ModelError
from surtitle.schemas.rollouts import Rollout
from surtitle.schemas.topics import ROLLOUTS


def read_rollout(topics: TopicClient, tenant: str, task: str) -> Rollout:
    """Return the task's rollout. If it has none, return one that serves the base model."""
    default_rollout = Rollout(tenant=tenant, task=task)
    rollouts: dict[str, Rollout] = topics.read_latest(ROLLOUTS)
    return rollouts.get(default_rollout.key, default_rollout)


def publish_rollout(topics: TopicClient, registry: ModelRegistry, rollout: Rollout) -> None:
    """Write `rollout` to the topic, and then update the registry's aliases."""
    topics.write_records([EventWrite(ROLLOUTS, rollout)])
    update_aliases(registry, rollout)


def update_aliases(registry: ModelRegistry, rollout: Rollout) -> None:
    """Set the registry's aliases for a `rollout` that is already in the topic."""
    try:
        registry.set_aliases(rollout)
    except ModelError as error:
        raise ModelError(
            f"the rollout {rollout.key} was updated, but its aliases were not: {error}; "
            "run `surtitle flywheel status --sync` later"
        ) from None
