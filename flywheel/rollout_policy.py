"""Decides from production metrics whether to advance or roll back a rollout."""

import math
from typing import NamedTuple

from surtitle.flywheel import rollout_transitions
from surtitle.flywheel.clickhouse import Row, Store
from surtitle.flywheel.settings import FlywheelSettings
from surtitle.schemas.rollouts import FILLERS_TASK, ModelVersion, Rollout
from surtitle.schemas.topics import DAY_MS

HOUR_MS = 3_600_000
CHAMPION_MONITORING_PERIOD_MS = 7 * DAY_MS
# The control group is the other models' lines, from this long before the start of the phase.
CONTROL_LOOKBACK_MS = 14 * DAY_MS

MAX_SHADOW_FAILURE_RATE = 0.02
SHADOW_LATENCY_TOLERANCE_MS = 20
CAPTION_DELAY_TOLERANCE_MS = 200
MIN_GROUP_LINE_COUNT = 30
MIN_CORRECTED_LINE_COUNT = 3
# The one-sided critical value for p = 0.01. The test is repeated often, so 0.05 is too lenient.
CRITICAL_Z_SCORE = 2.33

# Selects the rows of `model` if `is_treatment` is true, and otherwise those of all other models.
GROUP_FILTER = """tenant = {tenant:String} AND at >= toDateTime({since_s:UInt32})
    AND (model = {model:String}) = {is_treatment:Bool}"""
PAIR_GROUP_FILTER = f"{GROUP_FILTER} AND concat(source_language, '>', language) = {{task:String}}"
TRANSLATION_STATS_QUERY = f"""SELECT count() AS line_count,
    (SELECT count() FROM corrections WHERE {PAIR_GROUP_FILTER}) AS corrected_count,
    quantileExactIf(0.95)(delay_ms, delay_ms > 0) AS p95_delay_ms
    FROM lines WHERE {PAIR_GROUP_FILTER}"""
# Users cannot correct filler labels, so a filler hint that was rated unhelpful counts instead.
FILLER_STATS_QUERY = f"""SELECT count() AS line_count,
    (
        SELECT count() FROM hints
        WHERE tenant = {{tenant:String}} AND type = 'filler' AND NOT helpful
        AND meeting IN (SELECT meeting FROM speech WHERE {GROUP_FILTER})
    ) AS corrected_count,
    0 AS p95_delay_ms
    FROM speech WHERE {GROUP_FILTER}"""
SHADOW_STATS_QUERY = f"""SELECT count() AS trial_count, countIf(failed) AS failure_count,
    medianExact(took_ms) AS median_latency_ms,
    medianExact(served_took_ms) AS served_median_latency_ms
    FROM trials WHERE {GROUP_FILTER}"""


class RolloutDecision(NamedTuple):
    """The next state of a rollout, and the reason for the transition."""

    rollout: Rollout
    reason: str
    is_rollback: bool = False


class _ShadowStats(NamedTuple):
    """A challenger's shadow trials. The field names are the aliases in `SHADOW_STATS_QUERY`."""

    trial_count: int
    failure_count: int
    median_latency_ms: float
    served_median_latency_ms: float


class _GroupStats(NamedTuple):
    """The lines of the treatment or control group. The field names are the queries' aliases."""

    line_count: int
    corrected_count: int
    p95_delay_ms: int

    @property
    def correction_rate(self) -> float:
        return self.corrected_count / self.line_count


class _ExperimentStats(NamedTuple):
    """The lines of the evaluated model, and those of the task's other models."""

    treatment: _GroupStats
    control: _GroupStats


def decide_transition(
    store: Store, rollout: Rollout, settings: FlywheelSettings, now_ms: int
) -> RolloutDecision | None:
    """Return the next transition of `rollout`, or None if it stays as it is.

    A challenger advances only after enough traffic. Elapsed time alone never promotes it.
    """
    if rollout.challenger is None:
        if rollout.champion is None or not rollout.watched:
            return None
        return _evaluate_champion(store, rollout, rollout.champion, settings, now_ms)
    match rollout.phase:
        case "waiting":
            return None
        case "shadow":
            return _evaluate_shadow(store, rollout, rollout.challenger, settings, now_ms)
        case "canary":
            return _evaluate_canary(store, rollout, rollout.challenger, settings, now_ms)


def _evaluate_shadow(
    store: Store, rollout: Rollout, version: ModelVersion, settings: FlywheelSettings, now_ms: int
) -> RolloutDecision | None:
    """After `shadow_lines` trials, roll back on a regression or start the canary phase."""
    row = _query_group(store, SHADOW_STATS_QUERY, rollout, version, is_treatment=True)
    stats = _ShadowStats(**row)
    if stats.trial_count < settings.shadow_lines:
        return None
    regression = _detect_shadow_regression(stats, settings.max_slowdown)
    if regression is not None:
        return _create_rollback_decision(rollout, regression, now_ms)
    canary_rollout = rollout_transitions.start_canary(rollout, now_ms)
    return RolloutDecision(canary_rollout, "the challenger passed the shadow phase")


def _evaluate_canary(
    store: Store, rollout: Rollout, version: ModelVersion, settings: FlywheelSettings, now_ms: int
) -> RolloutDecision | None:
    """Roll back on a regression, or promote after `canary_lines` and `canary_hours`."""
    treatment, control = _fetch_experiment_stats(store, rollout, version)
    regression = _detect_regression(treatment, control, settings.max_slowdown)
    if regression is not None:
        return _create_rollback_decision(rollout, regression, now_ms)
    if treatment.line_count < settings.canary_lines:
        return None
    if control.line_count < min(MIN_GROUP_LINE_COUNT, settings.canary_lines):
        return None
    if now_ms - rollout.since_ms < settings.canary_hours * HOUR_MS:
        return None
    promoted_rollout = rollout_transitions.promote_challenger(rollout, now_ms)
    return RolloutDecision(promoted_rollout, "the challenger passed the canary phase")


def _evaluate_champion(
    store: Store, rollout: Rollout, version: ModelVersion, settings: FlywheelSettings, now_ms: int
) -> RolloutDecision | None:
    """Roll back on a regression, or stop monitoring after `CHAMPION_MONITORING_PERIOD_MS`."""
    treatment, control = _fetch_experiment_stats(store, rollout, version)
    regression = _detect_regression(treatment, control, settings.max_slowdown)
    if regression is not None:
        return _create_rollback_decision(rollout, regression, now_ms)
    if now_ms - rollout.since_ms <= CHAMPION_MONITORING_PERIOD_MS:
        return None
    unmonitored_rollout = rollout_transitions.stop_monitoring(rollout)
    return RolloutDecision(unmonitored_rollout, "the champion's monitoring period ended")


def _create_rollback_decision(rollout: Rollout, reason: str, now_ms: int) -> RolloutDecision:
    return RolloutDecision(rollout_transitions.roll_back(rollout, now_ms), reason, is_rollback=True)


def _fetch_experiment_stats(
    store: Store, rollout: Rollout, version: ModelVersion
) -> _ExperimentStats:
    sql = FILLER_STATS_QUERY if rollout.task == FILLERS_TASK else TRANSLATION_STATS_QUERY
    treatment_row = _query_group(store, sql, rollout, version, is_treatment=True)
    control_row = _query_group(store, sql, rollout, version, is_treatment=False)
    return _ExperimentStats(_GroupStats(**treatment_row), _GroupStats(**control_row))


def _query_group(
    store: Store, sql: str, rollout: Rollout, version: ModelVersion, *, is_treatment: bool
) -> Row:
    """Run an aggregate query that uses `GROUP_FILTER`, and return its only row."""
    since_ms = rollout.since_ms
    if not is_treatment:
        since_ms = max(0, since_ms - CONTROL_LOOKBACK_MS)
    rows = store.run_query(
        sql,
        tenant=rollout.tenant,
        task=rollout.task,
        model=version.name,
        is_treatment=is_treatment,
        since_s=since_ms // 1000,
    )
    return rows[0]


def _detect_shadow_regression(stats: _ShadowStats, max_slowdown: float) -> str | None:
    """Describe the challenger's regression in failure rate or latency, if it has one."""
    if stats.failure_count > MAX_SHADOW_FAILURE_RATE * stats.trial_count:
        return f"{stats.failure_count} of {stats.trial_count} shadow trials failed"
    max_latency_ms = max_slowdown * stats.served_median_latency_ms + SHADOW_LATENCY_TOLERANCE_MS
    if stats.median_latency_ms > max_latency_ms:
        return (
            f"the median shadow latency is {stats.median_latency_ms:.0f} ms, "
            f"above the limit of {max_latency_ms:.0f} ms"
        )
    return None


def _detect_regression(
    treatment: _GroupStats, control: _GroupStats, max_slowdown: float
) -> str | None:
    """Describe the treatment's regression in correction rate or caption delay, if it has one."""
    if min(treatment.line_count, control.line_count) < MIN_GROUP_LINE_COUNT:
        return None
    if _has_higher_correction_rate(treatment, control):
        return (
            f"{treatment.correction_rate:.1%} of the model's lines were corrected, "
            f"against {control.correction_rate:.1%} in the control group"
        )
    # The delay is 0 if all lines of the control group are belated, which have no measured delay.
    max_delay_ms = max_slowdown * control.p95_delay_ms + CAPTION_DELAY_TOLERANCE_MS
    if control.p95_delay_ms > 0 and treatment.p95_delay_ms > max_delay_ms:
        return (
            f"the model's p95 delay is {treatment.p95_delay_ms} ms, "
            f"against {control.p95_delay_ms} ms in the control group"
        )
    return None


def _has_higher_correction_rate(treatment: _GroupStats, control: _GroupStats) -> bool:
    """Apply a one-sided two-proportion z-test."""
    if treatment.corrected_count < MIN_CORRECTED_LINE_COUNT:
        return False
    corrected_count = treatment.corrected_count + control.corrected_count
    line_count = treatment.line_count + control.line_count
    pooled_rate = min(1, corrected_count / line_count)
    pooled_variance = pooled_rate * (1 - pooled_rate)
    inverse_size_sum = 1 / treatment.line_count + 1 / control.line_count
    standard_error = math.sqrt(pooled_variance * inverse_size_sum)
    rate_difference = treatment.correction_rate - control.correction_rate
    return rate_difference > CRITICAL_Z_SCORE * standard_error
