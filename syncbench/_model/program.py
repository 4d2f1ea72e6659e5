"""The queue model's input: the host's calls in order, each with what it has to wait for.

Streams run in order and the order of the calls is fixed, so who waits for whom is known before any
time is. `Program` works that out once, and each replay is then a single pass of additions and maxima.
"""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Generic, TypeVar

from syncbench._events import Sync

LAUNCH_QUEUE_DEPTH = 1000
"""A launch blocks the host while this much work is unfinished on its stream."""

ORIGIN = 0
"""The index of a call that every program starts with. It and its work end at time 0."""

_MOST_LIVE_STREAMS = 256
"""Bounds the cost of a device sync. torch's own pools hold fewer."""

Stream = TypeVar("Stream")
Frontier = tuple[int, ...]
"""Device work that has to end before something else goes on, as the indexes of the calls that queued it."""


@dataclass(frozen=True, kw_only=True)
class Latencies:
    start_us: float
    """From the return of a launch to the start of its work on an idle device."""
    between_kernels_us: float
    sync_us: float
    """From the end of the awaited work to the return of a sync. Also what a sync on an idle device takes."""


@dataclass(slots=True, kw_only=True)
class Work:
    """What one call puts on the device."""

    device_us: float
    not_before_us: float = 0
    holds_host_us: float | None = None
    """The call returns only this far into the work, sync or no sync, as a large pageable upload does."""
    is_collective: bool = False
    """Its length includes the wait for other ranks."""
    after: Frontier = ()
    room_after: int = ORIGIN
    """The work whose end makes room for this in the launch queue."""


@dataclass(slots=True, kw_only=True)
class Call:
    """Something that the host does: it may queue work, then wait for work, or only mark a moment."""

    follows: int = ORIGIN
    """The call whose end lets this one start, `gap_us` later. It may be another thread's."""
    gap_us: float = 0
    previous: int = ORIGIN
    """The last call on the same thread."""
    host_us: float = 0
    """What it takes when it does not block."""
    work: Work | None = None
    waits_for: Frontier | None = None
    """None for a call that is no part of a sync."""
    sync_us: float = 0
    """What it takes on top, after the wait."""
    sync: Sync | None = None
    """None for a wait that is no site, and so cannot be removed."""
    label: str | None = None
    """What to call it when it inherits another's wait."""


class Program(Generic[Stream]):
    """Calls in the order in which the host made them. Each refers only to earlier ones."""

    def __init__(self, latencies: Latencies, queue_depth: int = LAUNCH_QUEUE_DEPTH) -> None:
        self.latencies = latencies
        self.calls = [Call()]
        self._frontiers: dict[Stream, Frontier] = {}
        self._streams_by_index: dict[int, Stream] = {}
        self._queues: defaultdict[Stream, deque[int]] = defaultdict(lambda: deque(maxlen=queue_depth))

    def add(self, call: Call) -> int:
        """Append a call and return its index."""
        self.calls.append(call)
        return len(self.calls) - 1

    def enqueue(self, work: Work, stream: Stream) -> None:
        """Let the last call put `work` on a stream, behind all that is there."""
        index, queue = len(self.calls) - 1, self._queues[stream]
        self.calls[index].work = work
        work.after += self._frontiers.pop(stream, ())  # and put back last, as the latest used
        if len(queue) == queue.maxlen:
            work.room_after = queue[0]
        queue.append(index)
        self._streams_by_index[index] = stream
        self._frontiers[stream] = (index,)

    def hold(self, stream: Stream, until: Frontier) -> None:
        """Make later work on a stream, and syncs with it, wait for `until` as well."""
        awaited = sorted((*self._frontiers.get(stream, ()), *until))
        latest_by_stream = {self._streams_by_index[index]: index for index in awaited}
        self._frontiers[stream] = tuple(latest_by_stream.values())[-_MOST_LIVE_STREAMS:]

    def frontier(self, streams: Iterable[Stream]) -> Frontier:
        """What has to end for those streams to be empty."""
        return tuple({index for stream in streams for index in self._frontiers.get(stream, ())})

    @property
    def streams(self) -> list[Stream]:
        return list(islice(reversed(self._frontiers), _MOST_LIVE_STREAMS))
