"""Which of a trace's threads wait for each other. Traces do not record that."""

import math
from collections import Counter

from syncbench._model import activity
from syncbench._model.program import ORIGIN, Call

_MOST_OVERLAPPING_CALLS = 16


def loop_threads(trace: activity.Activity) -> set[int]:
    """The threads that take turns to run the loop: the busiest one, and those that it hands over to.

    Backward is one. Without operators to tell that, it shows as a thread that launches kernels, and
    never while the main thread is in a call. A data loader's thread does neither.
    """
    calls = Counter(call.thread for call in trace.calls if call.thread not in trace.backward_threads)
    main = max(calls, key=calls.__getitem__, default=None)
    takes_turns = {call.thread for call in trace.calls if call.role in ("launch", "graph_launch")}
    main_busy_until_us = -math.inf
    since_main: list[activity.Call] = []
    for call in trace.calls:
        if call.thread == main:
            takes_turns -= {other.thread for other in since_main if other.end_us > call.start_us}
            main_busy_until_us, since_main = call.end_us, []
        elif main_busy_until_us > call.start_us:
            takes_turns.discard(call.thread)
        else:
            since_main.append(call)
    return {*takes_turns, *trace.backward_threads, *([] if main is None else [main])}


class HostOrder:
    """Ties each call to the one that it follows, so that it comes earlier when that one does.

    The loop's threads follow each other. Any other keeps pace with them, and is not waited for.
    """

    def __init__(self, loop: set[int], start_us: float) -> None:
        self._loop = loop
        self._origin = (start_us, ORIGIN)
        self._last_by_thread: dict[int | None, tuple[float, int]] = {}
        self._loop_calls: list[tuple[float, int]] = []

    def place(self, index: int, thread: int | None, start_us: float, end_us: float) -> Call:
        """The call for `index`, with its recorded length. Thread None stands for the loop as a whole."""
        followed = own_end_us, previous = self._last_by_thread.get(thread, self._origin)
        for earlier in self._loop_calls[: -_MOST_OVERLAPPING_CALLS - 1 : -1]:
            if earlier[0] <= start_us:
                followed = max(followed, earlier)
                break
        # A driver call may lie inside a runtime call, whose time is counted already.
        start_us, end_us = max(start_us, own_end_us), max(end_us, own_end_us)
        self._last_by_thread[thread] = (end_us, index)
        if thread is None or thread in self._loop:
            self._loop_calls.append((end_us, index))
        return Call(
            follows=followed[1], gap_us=start_us - followed[0], previous=previous, host_us=end_us - start_us
        )
