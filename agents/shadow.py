"""Shadow evaluation: runs a challenger on live input at low priority, and discards its output."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from surtitle.schemas.events import AlignedUtterance, Event, Update
from surtitle.schemas.rollouts import ShadowTrial
from surtitle.streams.stage import Job
from surtitle.streams.work_queue import WorkQueue

MAX_WAIT_MS = 5000
MAX_QUEUED_REQUESTS = 20


@dataclass(frozen=True, kw_only=True)
class ShadowRequest:
    """One utterance to run through both the challenger and the serving model."""

    event: Update | AlignedUtterance
    challenger_name: str
    run_challenger: Callable[[], bool]
    """Returns whether the challenger produced output."""
    run_serving_model: Callable[[], object]
    """The same work with the serving model, so that both are timed under the same conditions."""
    is_io_bound: bool = False


class _ShadowResult(NamedTuple):
    """Whether the challenger produced output, and how long the serving model took."""

    has_output: bool
    serving_elapsed_ms: float


class ShadowEvaluator:
    """Queues a stage's shadow requests, and turns each into a job that emits a `ShadowTrial`."""

    def __init__(self) -> None:
        self._queue = WorkQueue[ShadowRequest](
            max_wait_ms=MAX_WAIT_MS, capacity=MAX_QUEUED_REQUESTS, drops_oldest=True
        )

    def submit_request(self, request: ShadowRequest, now_ms: int) -> None:
        """Queue `request`. If the queue is full, its oldest request is dropped."""
        self._queue.push(request, now_ms)

    def get_deadline_ms(self, load_level: int) -> int | None:
        """Return the oldest request's deadline. Nothing runs while `load_level` is above 0."""
        if load_level > 0:
            return None
        return self._queue.get_deadline_ms()

    def start_job(self) -> Job[_ShadowResult]:
        """Return the job for the oldest request."""
        request = self._queue.pop().item
        return Job(
            execute=partial(_run_both_models, request),
            on_complete=partial(_complete_trial, request),
            is_io_bound=request.is_io_bound,
        )


def _run_both_models(request: ShadowRequest) -> _ShadowResult:
    start_s = time.perf_counter()
    request.run_serving_model()
    serving_elapsed_ms = (time.perf_counter() - start_s) * 1000
    return _ShadowResult(request.run_challenger(), serving_elapsed_ms)


def _complete_trial(
    request: ShadowRequest, result: _ShadowResult | Exception, elapsed_ms: float, now_ms: int
) -> list[Event]:
    """Return the `ShadowTrial` for `request`. An exception counts as a failed trial."""
    if isinstance(result, Exception):
        result = _ShadowResult(has_output=False, serving_elapsed_ms=0.0)
    trial = ShadowTrial(
        **request.event.track_ids,
        utterance=request.event.utterance,
        model=request.challenger_name,
        failed=not result.has_output,
        took_ms=elapsed_ms - result.serving_elapsed_ms,
        served_took_ms=result.serving_elapsed_ms,
    )
    return [trial]
