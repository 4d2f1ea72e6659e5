"""One rank's trace as a program. Work and host code keep their lengths, and the waits are predicted."""

import re
from collections import defaultdict, deque
from collections.abc import Sequence
from statistics import median

from syncbench._model import activity
from syncbench._model.program import ORIGIN, Call, Frontier, Latencies, Program, Work
from syncbench._model.streams import StreamHistory, queue_depth, unlaunched_work
from syncbench._model.threads import HostOrder, loop_threads
from syncbench._model.timeline import label

CUDA = Latencies(start_us=3, between_kernels_us=1, sync_us=5)
ROCM = Latencies(start_us=6, between_kernels_us=0, sync_us=8)
_COPY_CALL_US = 10

# The driver moves a pageable upload through a pinned buffer, one chunk at a time. So the transfer starts
# one chunk after the call does, and the call returns one chunk before the transfer ends.
CHUNK_BYTES = 1 << 20
_STAGED_BYTES_PER_US = 4_000
_CHUNK_TRANSFER_US = 90

_COLLECTIVE = re.compile("nccl|rccl|msccl", re.IGNORECASE)
_BLOCKING_ROLES = ("stream_sync", "event_sync", "device_sync", "blocking_copy")
_FREES_THAT_DRAIN = ("cudaFree", "cudaFreeHost", "hipFree", "hipHostFree")


class RecordedProgram(Program[activity.Stream]):
    """A trace as a program to replay. The lengths of its syncs and stalled launches are left out."""

    def __init__(self, trace: activity.Activity) -> None:
        depth = queue_depth(trace)
        super().__init__(ROCM if trace.is_rocm else CUDA, depth)
        self.loop_threads = loop_threads(trace)
        self.indexes: dict[activity.Call, int] = {}
        self.last_unlaunched = ORIGIN
        self.batches: defaultdict[int | None, list[activity.Work]] = defaultdict(list)
        """The work of each correlation number."""
        for work in trace.work:
            if work.correlation is not None:
                self.batches[work.correlation].append(work)

        self._trace = trace
        self._order = HostOrder(self.loop_threads, trace.start_us)
        self._history = StreamHistory(depth)
        self._points = {call: point for point in trace.syncs for call in point.calls}
        launches_us = [call.end_us - call.start_us for call in trace.calls if call.role == "launch"]
        self._usual_launch_us = median(launches_us or [_COPY_CALL_US])
        self._current_streams: dict[int, activity.Stream] = {}
        self._last_stream = trace.work[0].stream if trace.work else (0, 0)
        self._event_streams = {call.event_record: call.event_stream for call in trace.calls}
        self._events: dict[int | None, Frontier] = {}
        self._last_event: Frontier | None = None
        self._unnamed_waits: dict[int, Frontier] = {}
        self._last_sync_end_us = max((call.end_us for call in self._points), default=trace.start_us)
        self._queued: set[int | None] = set()

        unlaunched = deque(unlaunched_work(trace))
        for call in trace.calls:
            while unlaunched and unlaunched[0][0] <= call.start_us:
                self._add_unlaunched(unlaunched.popleft()[1])
            self._add_call(call)
        for _, work in unlaunched:
            self._add_unlaunched(work)
        self.add(self._order.place(len(self.calls), None, trace.host_end_us, trace.host_end_us))

    def _add_unlaunched(self, recorded: activity.Work) -> None:
        """Nothing says what it waited for, so it keeps its recorded time."""
        index = self.last_unlaunched = self.add(Call())
        start_us = recorded.start_us - self._trace.start_us
        work = Work(device_us=recorded.end_us - recorded.start_us, not_before_us=start_us)
        work.is_collective = bool(_COLLECTIVE.search(recorded.name))
        self.enqueue(work, recorded.stream)
        work.after, work.room_after = (), ORIGIN
        self._history.add(index, [recorded])

    def _add_call(self, recorded: activity.Call) -> None:
        point = self._points.get(recorded)
        # The profiler closes with a sync for each device.
        is_closing = recorded is self._trace.closing_sync or (
            recorded.role == "device_sync" and not point and recorded.start_us >= self._last_sync_end_us
        )
        thread = None if is_closing else recorded.thread
        call = self._order.place(len(self.calls), thread, recorded.start_us, recorded.end_us)
        self.indexes[recorded] = self.add(call)
        if point or recorded.role in _BLOCKING_ROLES:
            call.host_us = _COPY_CALL_US if recorded.role in ("copy", "blocking_copy") else 0

        batch = () if recorded.correlation in self._queued else self.batches.get(recorded.correlation, ())
        if batch:
            self._queued.add(recorded.correlation)
            self._add_work(recorded, call, batch)

        if point:
            call.sync, call.label, call.waits_for = point.sync, label(point.sync), ()
        blocks_in_copy = any(work.pageable and work.direction == "download" for work in batch)
        if is_closing or (point and (recorded is point.calls[-1] or blocks_in_copy)):
            call.waits_for, call.sync_us = self._awaited(recorded), self.latencies.sync_us
        elif recorded.role == "event_record":
            stream = self._event_streams.get(recorded.correlation) or self._stream(recorded)
            self._events[recorded.correlation] = self._last_event = self.frontier([stream])
        elif recorded.role == "stream_wait" and recorded.stream and recorded.event_record is not None:
            self.hold(recorded.stream, self._events.get(recorded.event_record, ()))
        elif recorded.role == "stream_wait":
            self._unnamed_waits[recorded.thread] = self._last_event or ()
        elif recorded.name in _FREES_THAT_DRAIN and self._history.drained_us <= recorded.end_us:
            call.label, call.waits_for = recorded.name, self._device_frontier(recorded)

    def _add_work(self, recorded: activity.Call, call: Call, batch: Sequence[activity.Work]) -> None:
        first, history = batch[0], self._history
        is_staged = first.pageable and first.direction == "upload"
        if is_staged:
            call.host_us = _COPY_CALL_US + min(first.nbytes, CHUNK_BYTES) / _STAGED_BYTES_PER_US
        elif history.was_full(first.stream, recorded.start_us) and recorded not in self._points:
            call.host_us = self._usual_launch_us
        launched_us = recorded.start_us + call.host_us
        awaited = history.awaited_by(first, launched_us)
        # A wait whose event was over by then left no late start to show for it, but may bind in a what-if.
        awaited += history.ended_by(self._unnamed_waits.pop(recorded.thread, ()), recorded.start_us)
        # Whatever held up the trace's first work came before the trace.
        is_first = first is self._trace.work[0]
        start_us = first.start_us
        if recorded.role == "graph_launch" and not is_first:
            start_us = history.graph_start_us(launched_us + self.latencies.start_us, awaited)
        work = Work(
            device_us=history.length_us(batch, start_us),
            not_before_us=start_us - self._trace.start_us if is_first else 0,
            is_collective=any(_COLLECTIVE.search(each.name) for each in batch),
            after=awaited,
        )
        is_large = first.nbytes > CHUNK_BYTES if first.nbytes else work.device_us > _CHUNK_TRANSFER_US
        if is_staged and is_large:
            work.holds_host_us = max(work.device_us - _CHUNK_TRANSFER_US, 0)

        index = len(self.calls) - 1
        self.enqueue(work, first.stream)
        for stream in {each.stream for each in batch[1:]} - {first.stream}:
            self.hold(stream, (index,))
        history.add(index, batch)
        self._current_streams[recorded.thread] = self._last_stream = first.stream

    def _awaited(self, recorded: activity.Call) -> Frontier:
        if recorded.role == "device_sync":
            return self._device_frontier(recorded)
        if recorded.role == "event_sync":
            if recorded.event_record is not None:
                return self._events.get(recorded.event_record, ())
            if self._last_event is not None:
                return self._last_event
        return self.frontier([self._stream(recorded)])

    def _device_frontier(self, recorded: activity.Call) -> Frontier:
        device, _ = self._stream(recorded)
        return self.frontier(stream for stream in self.streams if stream[0] == device)

    def _stream(self, recorded: activity.Call) -> activity.Stream:
        """Where the trace does not say, it is the stream that the thread last used."""
        return recorded.stream or self._current_streams.get(recorded.thread, self._last_stream)
