"""The state transitions of a rollout: release, approval, canary, promotion and rollback."""

from msgspec.structs import replace

from surtitle.flywheel.settings import FlywheelSettings
from surtitle.schemas.rollouts import ModelVersion, Rollout

MAX_PREVIOUS_CHAMPION_COUNT = 10


def add_challenger(
    rollout: Rollout, version: ModelVersion, settings: FlywheelSettings, now_ms: int
) -> Rollout:
    """Make `version` the challenger. This replaces any current challenger."""
    return replace(
        rollout,
        challenger=version,
        phase="waiting" if settings.approval else "shadow",
        canary_percent=settings.canary_percent,
        since_ms=now_ms,
        watched=False,
    )


def start_shadow(rollout: Rollout, now_ms: int) -> Rollout:
    return replace(rollout, phase="shadow", since_ms=now_ms)


def start_canary(rollout: Rollout, now_ms: int) -> Rollout:
    return replace(rollout, phase="canary", since_ms=now_ms)


def promote_challenger(rollout: Rollout, now_ms: int) -> Rollout:
    """Make the challenger the champion, and start monitoring it for regressions."""
    previous_champions = list(rollout.earlier)
    if rollout.champion is not None:
        previous_champions.append(rollout.champion)
    return replace(
        rollout,
        champion=rollout.challenger,
        challenger=None,
        earlier=previous_champions[-MAX_PREVIOUS_CHAMPION_COUNT:],
        since_ms=now_ms,
        watched=True,
    )


def stop_monitoring(rollout: Rollout) -> Rollout:
    return replace(rollout, watched=False)


def roll_back(rollout: Rollout, now_ms: int) -> Rollout:
    """Remove the challenger. Without one, restore the previous champion or the base model."""
    if rollout.challenger is not None:
        return replace(rollout, challenger=None, since_ms=now_ms)
    previous_champion = rollout.earlier[-1] if rollout.earlier else None
    return replace(
        rollout,
        champion=previous_champion,
        earlier=rollout.earlier[:-1],
        since_ms=now_ms,
        watched=False,
    )
