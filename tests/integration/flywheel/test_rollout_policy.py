"""Tests of the rollout policy, on metrics in ClickHouse."""

import pytest
from msgspec.structs import replace

from surtitle.flywheel.rollout_policy import HOUR_MS, decide_transition
from surtitle.flywheel.rollout_transitions import promote_challenger
from surtitle.flywheel.settings import FlywheelSettings
from surtitle.schemas.rollouts import FILLERS_TASK, ModelVersion, Rollout, ShadowTrial
from surtitle.schemas.topics import DAY_MS
from tests.support.identifiers import make_tenant_name
from tests.support.sink_driver import write_events
from tests.support.sink_events import NOW_MS, build_correction, build_final_update

CHALLENGER = ModelVersion("model/2", uri="", hashes=(), tokenizer="")
SETTINGS = FlywheelSettings(shadow_lines=5, canary_lines=50, canary_hours=1)
BEFORE_CANARY_END_MS = NOW_MS + 1000
AFTER_CANARY_END_MS = NOW_MS + 2 * HOUR_MS
SERVED_LATENCY_MS = 30
GROUP_LINE_COUNT = 60
CONTROL_CORRECTED_COUNT = 2
CONTROL_DELAY_MS = 200
# Keeps the utterance IDs of the treatment group apart from those of the control group.
TREATMENT_OFFSET_MS = 100


def build_rollout(tenant, phase):
    return Rollout(tenant=tenant, task="en>de", challenger=CHALLENGER, phase=phase, since_ms=NOW_MS)


def build_translations(tenant, line_count, first_offset_ms=0, **fields):
    return [
        build_final_update(
            tenant, "text", first_offset_ms + index, language="de", source_language="en", **fields
        )
        for index in range(line_count)
    ]


def build_treatment_lines(tenant, line_count, delay_ms):
    return build_translations(
        tenant, line_count, TREATMENT_OFFSET_MS, model=CHALLENGER.name, sent_ms=NOW_MS + delay_ms
    )


def write_shadow_trials(store, tenant, *, failed, latency_ms):
    trials = [
        ShadowTrial(
            tenant=tenant,
            meeting="m",
            track="t",
            utterance=index,
            model=CHALLENGER.name,
            failed=failed,
            took_ms=latency_ms,
            served_took_ms=SERVED_LATENCY_MS,
        )
        for index in range(SETTINGS.shadow_lines)
    ]
    write_events(store, trials)


def create_canary_with_traffic(store, *, corrected_count, delay_ms):
    """Store the lines of both groups for a new tenant, and return its canary rollout."""
    tenant = make_tenant_name()
    control_lines = build_translations(tenant, GROUP_LINE_COUNT, sent_ms=NOW_MS + CONTROL_DELAY_MS)
    treatment_lines = build_treatment_lines(tenant, GROUP_LINE_COUNT, delay_ms)
    corrected_lines = control_lines[:CONTROL_CORRECTED_COUNT] + treatment_lines[:corrected_count]
    corrections = [build_correction(line, "corrected") for line in corrected_lines]
    write_events(store, [*control_lines, *treatment_lines, *corrections])
    return build_rollout(tenant, "canary")


@pytest.fixture(scope="module")
def healthy_canary(store):
    return create_canary_with_traffic(
        store, corrected_count=CONTROL_CORRECTED_COUNT, delay_ms=CONTROL_DELAY_MS
    )


@pytest.fixture(scope="module")
def regressed_canaries(store):
    """Canary rollouts by a keyword of their expected rollback reason."""
    return {
        "corrected": create_canary_with_traffic(
            store, corrected_count=15, delay_ms=CONTROL_DELAY_MS
        ),
        "delay": create_canary_with_traffic(store, corrected_count=0, delay_ms=900),
    }


@pytest.mark.parametrize("phase", ["shadow", "canary"])
def test_challenger_without_traffic_does_not_advance(store, tenant, phase):
    rollout = build_rollout(tenant, phase)

    assert decide_transition(store, rollout, SETTINGS, NOW_MS + 100 * DAY_MS) is None


def test_healthy_shadow_advances_to_canary(store, tenant):
    write_shadow_trials(store, tenant, failed=False, latency_ms=SERVED_LATENCY_MS)
    rollout = build_rollout(tenant, "shadow")

    decision = decide_transition(store, rollout, SETTINGS, AFTER_CANARY_END_MS)

    assert decision.rollout.phase == "canary"
    assert decision.rollout.challenger == CHALLENGER
    assert decision.rollout.champion is None


@pytest.mark.parametrize(
    ("failed", "latency_ms"), [(True, SERVED_LATENCY_MS), (False, 3 * SERVED_LATENCY_MS)]
)
def test_failing_or_slow_shadow_is_rolled_back(store, tenant, failed, latency_ms):
    write_shadow_trials(store, tenant, failed=failed, latency_ms=latency_ms)
    rollout = build_rollout(tenant, "shadow")

    decision = decide_transition(store, rollout, SETTINGS, AFTER_CANARY_END_MS)

    assert decision.rollout.challenger is None
    assert decision.rollout.champion is None


def test_healthy_canary_is_promoted_after_canary_hours(store, healthy_canary):
    decision = decide_transition(store, healthy_canary, SETTINGS, AFTER_CANARY_END_MS)

    assert "passed" in decision.reason
    assert decision.rollout.champion == CHALLENGER


def test_healthy_canary_is_unchanged_before_canary_hours(store, healthy_canary):
    assert decide_transition(store, healthy_canary, SETTINGS, BEFORE_CANARY_END_MS) is None


def test_healthy_champion_is_unchanged(store, healthy_canary):
    rollout = promote_challenger(healthy_canary, NOW_MS)

    assert decide_transition(store, rollout, SETTINGS, AFTER_CANARY_END_MS) is None


@pytest.mark.parametrize(
    "now_ms", [BEFORE_CANARY_END_MS, AFTER_CANARY_END_MS], ids=["early", "late"]
)
@pytest.mark.parametrize("regression", ["corrected", "delay"])
def test_regressed_canary_is_rolled_back(store, regressed_canaries, regression, now_ms):
    decision = decide_transition(store, regressed_canaries[regression], SETTINGS, now_ms)

    assert regression in decision.reason
    assert decision.rollout.challenger is None
    assert decision.rollout.champion is None


@pytest.mark.parametrize("regression", ["corrected", "delay"])
def test_regressed_champion_is_rolled_back(store, regressed_canaries, regression):
    rollout = promote_challenger(regressed_canaries[regression], NOW_MS)

    decision = decide_transition(store, rollout, SETTINGS, AFTER_CANARY_END_MS)

    assert decision.rollout.champion is None


def test_filler_canary_ignores_translation_traffic(store, healthy_canary, regressed_canaries):
    for translation_rollout in (healthy_canary, *regressed_canaries.values()):
        filler_rollout = replace(translation_rollout, task=FILLERS_TASK)

        assert decide_transition(store, filler_rollout, SETTINGS, AFTER_CANARY_END_MS) is None


def test_canary_delay_is_not_compared_with_belated_control_lines(store, tenant):
    control_lines = build_translations(tenant, line_count=30, belated=True)
    treatment_lines = build_treatment_lines(tenant, line_count=30, delay_ms=300)
    write_events(store, [*control_lines, *treatment_lines])
    rollout = build_rollout(tenant, "canary")

    assert decide_transition(store, rollout, SETTINGS, AFTER_CANARY_END_MS) is None
