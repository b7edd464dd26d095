"""A stage's background loads, fallbacks and retries."""

from dataclasses import dataclass

import pytest

from surtitle.agents.model_cache import (
    RETRY_INTERVAL_MS,
    ModelLoading,
    ModelReady,
    ModelUnavailable,
    StageModelCache,
)
from surtitle.models.errors import ModelError
from surtitle.models.memory_cache import ModelCache


@dataclass
class FakeModel:
    """A model that is identified by its name."""

    name: str


def load_fake_model(name):
    """Return a model called `name`. The names "missing" and "corrupt" fail."""
    if name == "missing":
        raise ModelError("missing cannot be downloaded")
    if name == "corrupt":
        raise KeyError("weights")
    return FakeModel(name)


def run_load_job(stage_cache, name):
    """Request the model `name` at time 0, and run its load job as the scheduler would."""
    stage_cache.request_model([name], now_ms=0)
    job = stage_cache.start_load_job(lambda _now_ms: ())
    try:
        result = job.execute()
    except (ModelError, KeyError) as error:
        result = error
    job.on_complete(result, 0.0, 0)


@pytest.fixture
def stage_cache():
    return StageModelCache(load_fake_model, ModelCache(max_size=2))


def test_request_model_not_in_memory_schedules_load(stage_cache):
    assert stage_cache.request_model(["base"], now_ms=0) == ModelLoading()
    assert stage_cache.has_pending_load


def test_request_model_during_load_schedules_no_second_load(stage_cache):
    stage_cache.request_model(["base"], now_ms=0)
    stage_cache.start_load_job(lambda _now_ms: ())

    assert stage_cache.request_model(["base"], now_ms=0) == ModelLoading()
    assert not stage_cache.has_pending_load


def test_request_model_after_load_returns_model(stage_cache):
    run_load_job(stage_cache, "base")

    assert stage_cache.request_model(["base"], now_ms=0) == ModelReady(FakeModel("base"))


def test_request_model_returns_fallback_while_preferred_model_loads(stage_cache):
    run_load_job(stage_cache, "base")

    assert stage_cache.request_model(["tuned", "base"], now_ms=0) == ModelReady(FakeModel("base"))
    assert stage_cache.has_pending_load


def test_request_model_with_wait_for_preferred_ignores_fallback(stage_cache):
    run_load_job(stage_cache, "base")

    lookup = stage_cache.request_model(["tuned", "base"], now_ms=0, wait_for_preferred=True)

    assert lookup == ModelLoading()


@pytest.mark.parametrize(
    ("name", "expected_reason"),
    [
        ("missing", "missing cannot be downloaded"),
        ("corrupt", "a model failed to load: KeyError('weights')"),
    ],
)
def test_request_model_after_failure_returns_reason(stage_cache, name, expected_reason):
    run_load_job(stage_cache, name)

    lookup = stage_cache.request_model([name], now_ms=RETRY_INTERVAL_MS - 1)

    assert lookup == ModelUnavailable(expected_reason)


def test_request_model_after_retry_interval_loads_again(stage_cache):
    run_load_job(stage_cache, "missing")

    assert stage_cache.request_model(["missing"], now_ms=RETRY_INTERVAL_MS) == ModelLoading()


def test_request_model_after_eviction_loads_again(stage_cache):
    for name in ("first", "second", "third"):
        run_load_job(stage_cache, name)

    assert stage_cache.request_model(["first"], now_ms=0) == ModelLoading()
