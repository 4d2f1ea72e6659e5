"""What one rank's trace says that the host and the GPU did: the input of the queue model.

Times are microseconds from the trace's first event.
"""

from dataclasses import dataclass
from typing import Literal

from syncbench._events import Sync

Role = Literal[
    "launch",
    "graph_launch",
    "copy",
    "blocking_copy",
    "stream_sync",
    "event_sync",
    "device_sync",
    "event_record",
    "stream_wait",
    "allocation",
    "other",
]
Direction = Literal["upload", "download", "device"]
Stream = tuple[int, int]
"""A device, and a stream on it."""


@dataclass(slots=True, eq=False)
class Call:
    """A call from the host into the GPU's runtime or driver."""

    name: str
    role: Role
    thread: int
    start_us: float
    end_us: float
    correlation: int | None = None
    """Shared with the work that it queued."""
    stream: Stream | None = None
    """The stream that a `stream_sync` waits for, or that a `stream_wait` holds up. Seldom recorded."""
    event_stream: Stream | None = None
    """The stream of the event that an `event_sync` or a `stream_wait` waits for. Seldom recorded."""
    event_record: int | None = None
    """The correlation of the call that recorded that event. Seldom recorded."""


@dataclass(slots=True, eq=False)
class Work:
    """A kernel, copy or memset, as it ran on the GPU."""

    name: str
    kind: Literal["kernel", "copy", "memset"]
    stream: Stream
    start_us: float
    end_us: float
    correlation: int | None = None
    """It may match no call, when the launch came before the profiler started."""
    nbytes: int = 0
    direction: Direction | None = None
    pageable: bool = False
    """The host's side of this copy is known to be pageable memory."""


@dataclass(slots=True, eq=False)
class SyncPoint:
    """One wait: a blocking call, or a copy and the stream synchronize behind it."""

    sync: Sync
    scope: Literal["stream", "device", "event"]
    calls: tuple[Call, ...]
    """These are in `Activity.calls` too."""

    @property
    def blocked_us(self) -> float:
        return sum(call.end_us - call.start_us for call in self.calls)


@dataclass(frozen=True, slots=True)
class TracedStep:
    name: str
    start_us: float
    end_us: float


@dataclass(slots=True, kw_only=True)
class Activity:
    """The whole of a trace, or the first steps of a long one. Each list is sorted by start."""

    calls: list[Call]
    """Without those that neither queue work nor wait, such as `cudaEventQuery`."""
    work: list[Work]
    syncs: list[SyncPoint]
    closing_sync: Call | None
    """The profiler's own, which is in `calls` and not in `syncs`."""
    steps: list[TracedStep]
    """Empty where the trace marks none."""
    backward_threads: frozenset[int]
    """The threads on which autograd ran, apart from the program's own."""
    host_end_us: float
    """The end of the last operator, annotation or call."""
    start_us: float = 0.0
    """The start of the first operator, annotation, call or work."""
    is_rocm: bool = False
    is_whole: bool = True

    @property
    def end_us(self) -> float:
        return max([self.host_end_us, *(work.end_us for work in self.work)])
