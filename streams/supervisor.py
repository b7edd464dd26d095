"""The error policy of the stage runtime, shared by both transports.

1. An error that belongs to one event is isolated by the runner: an input record becomes a dead
   letter, and an event that cannot be restored is skipped. The stage keeps running.
2. A transport outage restarts the stage without limit, because it is transient.
3. Any other error restarts the stage from its committed offsets. Records that were uncommitted
   in two consecutive failures of the stage's own code are quarantined.
4. After `MAX_RESTARTS` consecutive restarts the stage releases its input and is marked as failed,
   which fails the liveness check. The other stages of the process keep running.

A recording must be complete and has no liveness check, so its first error is raised instead.
"""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from surtitle.streams import metrics
from surtitle.streams.offsets import OffsetRanges
from surtitle.streams.runner import StageError, StageRunner
from surtitle.streams.transport import TopicAccessError, TransportError

MAX_RESTARTS = 5
RESTART_DELAY_S = 1.0
# Failures further apart than this are not consecutive, unless the same records are in flight.
FAILURE_WINDOW_MS = 60_000

logger = structlog.get_logger()


class Supervisor:
    """Restarts one stage according to the policy above."""

    def __init__(self, runner: StageRunner) -> None:
        self._runner = runner
        self._failure_count = 0
        self._last_failure_ms = 0
        self._last_uncommitted_ranges: OffsetRanges = {}

    async def run(self, run_attempt: Callable[[], Awaitable[None]]) -> None:
        """Call `run_attempt` again after each error. Return only if the stage has failed.

        An attempt acquires the stage's input, restores the stage and runs it. It must release
        the input before it raises.
        """
        while True:
            try:
                await run_attempt()
            except Exception as error:
                _raise_if_cancelled()
                if not self._runner.context.is_live:
                    raise _get_root_error(error) from None
                self._handle_error(error)
            if self._runner.is_failed:
                return
            self._runner.prepare_restart()
            await asyncio.sleep(RESTART_DELAY_S)

    def _handle_error(self, error: Exception) -> None:
        """Log `error`, and mark the stage as failed once it exceeds `MAX_RESTARTS`."""
        stage_name = self._runner.spec.name
        # The message of any other error could quote speech.
        reason = str(error) if isinstance(error, TransportError | StageError) else None
        log_fields = {"stage": stage_name, "reason": reason, "exc_info": _get_root_error(error)}
        if not _is_outage(error):
            metrics.STAGE_ERRORS.labels(stage_name).inc()
            self._record_failure(error)
        if self._failure_count <= MAX_RESTARTS:
            logger.error("restarting", failure_count=self._failure_count, **log_fields)
            return
        logger.error("the stage has failed permanently", restart_count=MAX_RESTARTS, **log_fields)
        self._runner.mark_failed()

    def _record_failure(self, error: Exception) -> None:
        """Count the failure, and quarantine the records also in flight in the previous one."""
        now_ms = self._runner.clock()
        uncommitted_ranges = error.uncommitted_ranges if isinstance(error, StageError) else {}
        recurring_ranges = _intersect_ranges(uncommitted_ranges, self._last_uncommitted_ranges)
        if not recurring_ranges and now_ms - self._last_failure_ms > FAILURE_WINDOW_MS:
            self._failure_count = 0
        self._failure_count += 1
        self._last_failure_ms = now_ms
        self._last_uncommitted_ranges = uncommitted_ranges
        if recurring_ranges and not self._runner.spec.may_lag:
            self._runner.quarantine_records(recurring_ranges)


def _raise_if_cancelled() -> None:
    """Raise a `CancelledError` that was suppressed, as Faust does while an app stops."""
    task = asyncio.current_task()
    if task is not None and task.cancelling() > 0:
        raise asyncio.CancelledError


def _is_outage(error: Exception) -> bool:
    return isinstance(error, TransportError) and not isinstance(error, TopicAccessError)


def _get_root_error(error: Exception) -> BaseException:
    """Return the exception that the stage raised if `error` wraps one, and otherwise `error`."""
    if isinstance(error, StageError) and error.__cause__ is not None:
        return error.__cause__
    return error


def _intersect_ranges(current: OffsetRanges, previous: OffsetRanges) -> OffsetRanges:
    """Return the non-empty intersection of the two ranges of each partition."""
    intersections = {}
    for partition in current.keys() & previous.keys():
        start_offset = max(current[partition].start, previous[partition].start)
        end_offset = min(current[partition].stop, previous[partition].stop)
        if start_offset < end_offset:
            intersections[partition] = range(start_offset, end_offset)
    return intersections
