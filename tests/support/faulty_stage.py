"""A minimal stage that raises on demand, for tests of the stage runtime."""

from collections import Counter
from dataclasses import dataclass, field
from typing import override

from surtitle.schemas.events import Refinement
from surtitle.schemas.topics import MINUTE_MS, SUBTITLES, WORDS
from surtitle.streams.stage import Job, Stage, StageSpec
from surtitle.streams.work_queue import WorkQueue

ECHO_SPEC = StageSpec(
    "echo",
    input_topics=[WORDS],
    output_topics=[SUBTITLES],
    restore_lookback_ms={SUBTITLES: MINUTE_MS},
)
SECRET_MESSAGE = "quoted speech"


class InjectedError(Exception):
    """The error that `EchoStage` raises."""


def make_input_event(number):
    """Return an event for `EchoStage` whose `utterance` is `number`."""
    return Refinement(meeting="m", track="t", utterance=number)


@dataclass
class FaultPlan:
    """The errors that the instances of one `EchoStage` raise."""

    error_counts: Counter[str] = field(default_factory=Counter)
    """How many more times each operation raises."""
    poison_number: int | None = None
    """The input event whose `on_complete` always raises."""

    def raise_if_planned(self, operation):
        if self.error_counts[operation] > 0:
            self.error_counts[operation] -= 1
            raise InjectedError(SECRET_MESSAGE)


class EchoStage(Stage):
    """Retains each event, and returns it from a job."""

    def __init__(self, fault_plan):
        self.fault_plan = fault_plan
        self.restored_events = []
        self.tick_times_ms = []
        self._queue = WorkQueue()

    @override
    def restore(self, event):
        self.fault_plan.raise_if_planned("restore")
        self.restored_events.append(event)

    @override
    def receive(self, event, handle, now_ms):
        handle.retain()
        self.fault_plan.raise_if_planned("receive")
        self._queue.push((event, handle), now_ms)
        return ()

    @override
    def tick(self, now_ms):
        self.fault_plan.raise_if_planned("tick")
        self.tick_times_ms.append(now_ms)
        return ()

    @override
    def drain(self, now_ms):
        self.fault_plan.raise_if_planned("drain")
        return ()

    @override
    def get_deadline_ms(self, now_ms):
        self.fault_plan.raise_if_planned("get_deadline_ms")
        return self._queue.get_deadline_ms()

    @override
    def get_lag_ms(self, now_ms):
        self.fault_plan.raise_if_planned("get_lag_ms")
        return 0

    @property
    @override
    def is_saturated(self):
        self.fault_plan.raise_if_planned("is_saturated")
        return False

    @override
    def start_job(self, now_ms):
        event, handle = self._queue.pop().item
        self.fault_plan.raise_if_planned("start_job")

        def on_complete(result, elapsed_ms, now_ms):
            # Releasing first is the worst case: a commit would lose the event.
            handle.release()
            self.fault_plan.raise_if_planned("on_complete")
            if event.utterance == self.fault_plan.poison_number:
                raise InjectedError(SECRET_MESSAGE)
            return [result]

        return Job(lambda: event, on_complete)
