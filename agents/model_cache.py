"""A stage's non-blocking access to the model cache, with loads as background jobs."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import structlog

from surtitle.models.errors import ModelError
from surtitle.models.memory_cache import ModelCache
from surtitle.schemas.events import Event
from surtitle.streams.stage import Job

# The time after a failed load before the same model is loaded again.
RETRY_INTERVAL_MS = 600_000
# The deadline of a pending load. It is always overdue, so the load starts before any other job.
LOAD_DEADLINE_MS = 0

logger = structlog.get_logger()


@dataclass(frozen=True)
class ModelReady[Model]:
    """A requested model is in memory."""

    model: Model


@dataclass(frozen=True)
class ModelLoading:
    """No usable model is in memory yet, and a load is pending or running."""


@dataclass(frozen=True)
class ModelUnavailable:
    """Every requested model failed to load."""

    reason: str
    """The last model's error message; empty if no model was requested."""


type ModelLookup[Model] = ModelReady[Model] | ModelLoading | ModelUnavailable


class LoadFailure(NamedTuple):
    """The time and error message of a model's most recent failed load."""

    failed_at_ms: int
    reason: str


class StageModelCache[Key: Hashable, Model]:
    """Tracks one stage's pending, running and failed loads. `model_cache` holds the models."""

    def __init__(self, load: Callable[[Key], Model], model_cache: ModelCache) -> None:
        self._load = load
        self._model_cache = model_cache
        # An insertion-ordered set. The most recently requested key is loaded first.
        self._pending_keys: dict[Key, None] = {}
        self._loading_keys: set[Key] = set()
        self._failures: dict[Key, LoadFailure] = {}

    @property
    def has_pending_load(self) -> bool:
        """Whether the stage must call `start_load_job`."""
        return bool(self._pending_keys)

    def request_model(
        self, keys: Iterable[Key], now_ms: int, *, wait_for_preferred: bool = False
    ) -> ModelLookup[Model]:
        """Return the first model in memory among `keys`, which are in order of preference.

        The preferred model is the first that has not failed recently. If it is not in memory, its
        load is scheduled, and a later key serves as a fallback unless `wait_for_preferred` is set.
        """
        failure_reason = ""
        is_loading = False
        for key in keys:
            model = self._model_cache.get(self._get_cache_key(key))
            if model is not None:
                return ModelReady(model)
            failure = self._failures.get(key)
            if failure is not None and now_ms - failure.failed_at_ms < RETRY_INTERVAL_MS:
                failure_reason = failure.reason
            elif not is_loading:
                is_loading = True
                if key not in self._loading_keys:
                    self._pending_keys[key] = None
                if wait_for_preferred:
                    break
        return ModelLoading() if is_loading else ModelUnavailable(failure_reason)

    def start_load_job(self, on_loaded: Callable[[int], Sequence[Event]]) -> Job[Model]:
        """Return the job for one pending load.

        After a success or a failure, it calls `on_loaded(now_ms)` and emits the returned events.
        """
        key, _ = self._pending_keys.popitem()
        self._loading_keys.add(key)

        def on_complete(
            result: Model | Exception, _elapsed_ms: float, now_ms: int
        ) -> Sequence[Event]:
            self._loading_keys.remove(key)
            if isinstance(result, Exception):
                self._record_failure(key, result, now_ms)
            else:
                self._model_cache.put(self._get_cache_key(key), result)
            return on_loaded(now_ms)

        return Job(partial(self._load, key), on_complete, is_io_bound=True)

    def _get_cache_key(self, key: Key) -> Hashable:
        """Qualify `key` by the load function, because all stages share the cache."""
        return (self._load, key)

    def _record_failure(self, key: Key, error: Exception, now_ms: int) -> None:
        is_expected_error = isinstance(error, ModelError)
        reason = str(error) if is_expected_error else f"a model failed to load: {error!r}"
        logger.warning("model load failed", reason=reason)
        self._failures[key] = LoadFailure(now_ms, reason)
