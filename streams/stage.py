"""The interface between a stage and the runtime.

A stage is a state machine without I/O: it takes events and the time, and returns events and jobs.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from surtitle.schemas.events import Event
from surtitle.schemas.topics import Topic


@dataclass(frozen=True)
class StageSpec:
    """A stage's topics and its relation to the other stages."""

    name: str
    input_topics: Sequence[Topic]
    output_topics: Sequence[Topic]
    restore_lookback_ms: Mapping[Topic, int] = field(default_factory=dict)
    """The topics that recovery replays, each from this long before the first uncommitted input."""
    inherits_level_from: Sequence[str] = ()
    """The names of the stages whose load level also raises this stage's."""
    may_lag: bool = False
    """Whether the stage values completeness over latency.

    Its input is never quarantined. On the embedded transport it reads the stored log, so it
    applies no backpressure to its producers.
    """


@dataclass(slots=True)
class RecordHandle:
    """A stage's control over one input record. A retained record's offset is not committed."""

    topic: Topic | None = None
    is_after_gap: bool = False
    """Whether earlier records of the partition expired before they were read."""
    is_retained: bool = field(default=False, init=False)
    rejection_reason: str | None = field(default=None, init=False)

    def retain(self) -> None:
        """Keep the record uncommitted, so that it is redelivered after a failure or rebalance."""
        self.is_retained = True

    def release(self) -> None:
        """Allow the record to be committed once the output returned so far is delivered."""
        self.is_retained = False

    def reject(self, reason: str) -> None:
        """Report the record as a dead letter on release. `reason` must not quote speech."""
        self.rejection_reason = reason


@dataclass(frozen=True)
class Job[Result]:
    """Blocking work that a stage submits to the scheduler."""

    execute: Callable[[], Result]
    """Runs on another thread."""
    on_complete: Callable[[Result | Exception, float, int], Sequence[Event]]
    """Runs on the event loop with the result or exception, `elapsed_ms` and `now_ms`."""
    is_io_bound: bool = False
    """Whether the job mostly waits, as a download does, and so needs no inference thread."""


class Occupancy(NamedTuple):
    """How many speakers a stage can serve, and how many it serves for each tenant."""

    capacity: int | None
    speaker_counts: dict[str, int]


class Stage:
    """The base class of the stages. Every method is called on the event loop.

    An exception from `restore` or `receive` skips that event. An exception from any other method,
    or from a job's `on_complete`, makes the supervisor replace the stage.
    """

    load_level = 0
    """How far to degrade the service: 0 is the best quality. The runtime sets it."""

    def restore(self, event: Event) -> None:
        """Rebuild state from the stage's earlier output, before any input is delivered."""

    def receive(self, event: Event, handle: RecordHandle, now_ms: int) -> Sequence[Event]:
        """Process one input event and return the output that is ready."""
        raise NotImplementedError

    def tick(self, now_ms: int) -> Sequence[Event]:
        """Run timers. It is called periodically, but only while no input is waiting."""
        return ()

    def get_deadline_ms(self, now_ms: int) -> int | None:
        """Return the deadline of the most urgent runnable job, or None if there is none."""
        return None

    def start_job(self, now_ms: int) -> Job[Any]:
        """Build the most urgent job from the input received so far."""
        raise NotImplementedError

    def get_lag_ms(self, now_ms: int) -> int:
        """Return how far processing is behind the input already received."""
        return 0

    def get_occupancy(self, now_ms: int) -> Occupancy:
        """Return the speaker capacity and counts for the load report."""
        return Occupancy(capacity=None, speaker_counts={})

    @property
    def is_saturated(self) -> bool:
        """Whether the stage's buffers are full, so that input must wait on the topic."""
        return False

    def drain(self, now_ms: int) -> Sequence[Event]:
        """Finish all pending work: no more input will arrive, and no other worker takes over."""
        return ()


def run_batch_isolated[Request, Result](
    run_batch: Callable[[Sequence[Request]], Sequence[Result]], requests: Sequence[Request]
) -> Sequence[Result | Exception]:
    """Return a result or an exception for each request.

    If the batch fails, each request is retried alone, so that one cannot fail the others.
    """
    if not requests:
        return []
    try:
        return run_batch(requests)
    except Exception as error:
        if len(requests) == 1:
            return [error]
        return [run_batch_isolated(run_batch, [request])[0] for request in requests]
