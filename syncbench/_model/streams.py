"""What a trace's GPU times tell of things that it does not record.

The replay must predict when work starts, so it may not simply copy that from the trace. Each use
that it does make of recorded GPU times is here.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

from syncbench._model.program import LAUNCH_QUEUE_DEPTH, Frontier
from syncbench._traces import activity

_BACK_TO_BACK_US = 5
"""Work that starts this soon after the work before it was queued behind that."""
_LAUNCH_TO_START_US = 30
"""Work that starts later than this after its launch was held up by something."""
_HANDOVER_US = 30
"""The longest that work takes to start once the stream that it waited for is done."""
_CLOCK_ERROR_US = 1
_NEARLY_FULL = int(0.9 * LAUNCH_QUEUE_DEPTH)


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


class StreamHistory:
    """When the work that has been queued so far really ended."""

    def __init__(self) -> None:
        self._ends_us: defaultdict[activity.Stream, list[float]] = defaultdict(list)
        self._indexes: defaultdict[activity.Stream, list[int]] = defaultdict(list)
        self.drained_us = -math.inf

    def add(self, index: int, batch: Sequence[activity.Work]) -> None:
        """Note the work that the call at `index` queued."""
        for work in batch:
            self._ends_us[work.stream].append(max(work.end_us, self._free_us(work.stream)))
            self._indexes[work.stream].append(index)
            self.drained_us = max(self.drained_us, work.end_us)

    def length_us(self, batch: Sequence[activity.Work]) -> float:
        """The gaps inside a graph launch are work. Time shared with the kernel before is counted there."""
        start_us = max(batch[0].start_us, self._free_us(batch[0].stream))
        return max(max(work.end_us for work in batch) - start_us, 0.0)

    def awaited_by(self, work: activity.Work, launched_us: float) -> Frontier:
        """Work that started late, just as another stream's ended, is taken to have waited for that."""
        ready_us = max(launched_us, self._free_us(work.stream))
        if work.start_us - launched_us < _LAUNCH_TO_START_US or work.start_us - ready_us < _BACK_TO_BACK_US:
            return ()
        ended = [
            (ends_us[count - 1], self._indexes[stream][count - 1])
            for stream, ends_us in self._ends_us.items()
            if stream != work.stream and (count := bisect_right(ends_us, work.start_us + _CLOCK_ERROR_US))
        ]
        end_us, index = max(ended, default=(-math.inf, 0))
        return (index,) if end_us > max(ready_us, work.start_us - _HANDOVER_US) else ()

    def was_full(self, stream: activity.Stream, time_us: float) -> bool:
        """Whether a launch at that time may have had to wait for room."""
        ends_us = self._ends_us[stream]
        return len(ends_us) >= _NEARLY_FULL and ends_us[-_NEARLY_FULL] > time_us

    def _free_us(self, stream: activity.Stream) -> float:
        ends_us = self._ends_us[stream]
        return ends_us[-1] if ends_us else -math.inf
