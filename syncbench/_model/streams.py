"""What a trace's GPU times tell of things that it does not record.

The replay must predict when work starts, so it may not simply copy that from the trace. Each use
that it does make of recorded GPU times is here.
"""

import math
from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence

from syncbench._model import activity
from syncbench._model.program import LAUNCH_QUEUE_DEPTH, ORIGIN, Frontier

_BACK_TO_BACK_US = 5
"""Work that starts this soon after the work before it was queued behind that."""
_LAUNCH_TO_START_US = 30
"""Work that starts later than this after its launch was held up by something."""
_HANDOVER_US = 30
"""The longest that work takes to start once the stream that it waited for is done."""
_CLOCK_ERROR_US = 1


def unlaunched_work(trace: activity.Activity) -> list[tuple[float, activity.Work]]:
    """The work that has no recorded launch, each with the latest time at which it can have been queued.

    That time decides which syncs wait for it. Correlation numbers rise with each call, so they tell
    which recorded call came next.
    """
    launched_us = {call.correlation: call.start_us for call in trace.calls if call.correlation is not None}
    numbers = sorted(launched_us)
    queued_us: dict[activity.Work, float] = {}
    last: dict[activity.Stream, activity.Work] = {}
    for work in trace.work:
        if work.correlation not in launched_us:
            queued_us[work] = work.start_us
            if work.correlation and (later := bisect_right(numbers, work.correlation)) < len(numbers):
                queued_us[work] = min(work.start_us, launched_us[numbers[later]])
            before = last.get(work.stream)
            if before in queued_us and work.start_us - before.end_us < _BACK_TO_BACK_US:
                queued_us[work] = min(queued_us[work], queued_us[before])
        last[work.stream] = work

    next_queued_us: dict[activity.Stream, float] = {}
    for work in reversed(trace.work):
        if work in queued_us:
            queued_us[work] = min(queued_us[work], next_queued_us.get(work.stream, math.inf))
            next_queued_us[work.stream] = queued_us[work]
        elif work.correlation is not None:
            next_queued_us[work.stream] = launched_us[work.correlation]
    return sorted(((time_us, work) for work, time_us in queued_us.items()), key=lambda pair: pair[0])


def queue_depth(trace: activity.Activity) -> int:
    """The usual depth of the launch queue, unless the trace shows that its queue held clearly more."""
    launched_us = {call.correlation: call.start_us for call in trace.calls if call.correlation is not None}
    ends_us: defaultdict[activity.Stream, list[float]] = defaultdict(list)
    seen, deepest = set(), 0
    for work in trace.work:
        if work.correlation is not None and work.correlation in seen:
            continue  # a graph takes one place
        seen.add(work.correlation)
        earlier = ends_us[work.stream]
        if len(earlier) > LAUNCH_QUEUE_DEPTH and work.correlation in launched_us:
            deepest = max(deepest, 1 + len(earlier) - bisect_right(earlier, launched_us[work.correlation]))
        earlier.append(work.end_us)
    return deepest if deepest > 1.05 * LAUNCH_QUEUE_DEPTH else LAUNCH_QUEUE_DEPTH


class StreamHistory:
    """When the work that has been queued so far really ended."""

    def __init__(self, queue_depth: int) -> None:
        self._nearly_full = int(0.9 * queue_depth)  # the depth at which launches stall varies a little
        self._ends_us: defaultdict[activity.Stream, list[float]] = defaultdict(list)
        self._all_ends_us = [(-math.inf, ORIGIN)]
        self._ends_by_index_us: dict[int, float] = {}

    def add(self, index: int, batch: Sequence[activity.Work]) -> None:
        """Note the work that the call at `index` queued."""
        for work in batch:
            self._ends_us[work.stream].append(max(work.end_us, self._free_us(work.stream)))
        self._ends_by_index_us[index] = end_us = max(work.end_us for work in batch)
        insort(self._all_ends_us, (end_us, index))

    @property
    def drained_us(self) -> float:
        return self._all_ends_us[-1][0]

    def length_us(self, batch: Sequence[activity.Work], start_us: float) -> float:
        """Where work overlaps the kernel before it, the time that they share is counted there."""
        return max(max(work.end_us for work in batch) - max(start_us, self._free_us(batch[0].stream)), 0.0)

    def graph_start_us(self, launched_us: float, awaited: Frontier) -> float:
        """A trace may lack any of a graph's kernels, the first ones too. So all its gaps count as work."""
        return max([launched_us, *(self._ends_by_index_us[index] for index in awaited)])

    def awaited_by(self, work: activity.Work, launched_us: float) -> Frontier:
        """Work that started late, just as another stream's ended, is taken to have waited for that."""
        ready_us = max(launched_us, self._free_us(work.stream))
        if work.start_us - launched_us < _LAUNCH_TO_START_US or work.start_us - ready_us < _BACK_TO_BACK_US:
            return ()
        latest = bisect_right(self._all_ends_us, (work.start_us + _CLOCK_ERROR_US, math.inf)) - 1
        end_us, index = self._all_ends_us[latest]
        return (index,) if end_us > max(ready_us, work.start_us - _HANDOVER_US) else ()

    def ended_by(self, frontier: Frontier, time_us: float) -> Frontier:
        return tuple(index for index in frontier if self._ends_by_index_us[index] <= time_us)

    def was_full(self, stream: activity.Stream, time_us: float) -> bool:
        """Whether a launch at that time may have had to wait for room."""
        ends_us = self._ends_us[stream]
        return len(ends_us) >= self._nearly_full and ends_us[-self._nearly_full] > time_us

    def _free_us(self, stream: activity.Stream) -> float:
        ends_us = self._ends_us[stream]
        return ends_us[-1] if ends_us else -math.inf
