"""The identity of this process, and the resources that its stages share."""

import os
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from surtitle.schemas.events import Event
from surtitle.streams.scheduler import Scheduler
from surtitle.streams.transport import Transport
from surtitle.streams.views.registry import Views

WORKER_ID = f"{socket.gethostname()}-{os.getpid()}"


@dataclass
class WorkerContext:
    """The resources that the stages of one process share."""

    transport: Transport
    scheduler: Scheduler
    views: Views
    is_live: bool = True
    """False for a recording, which has no deadlines and therefore no timers or load levels."""
    get_gpu_memory_ratio: Callable[[], float] = lambda: 0.0
    trace: Callable[[str, Event | None, Sequence[Event]], None] | None = None
    """Called with a stage's name, the event that it received and the events that it sent."""
