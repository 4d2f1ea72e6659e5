"""A stopwatch for the time that a simulated program spends on its own, with syncbench's work left out."""

import functools
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from syncbench._hooks.thread_hooks import set_hook

_SHORTEST_WAIT_US = 50
_LARGER_FRAMES = 3
"""Tracing copies a frame's variables, so torch's functions pay about this much more than ours."""
_MOST_TRACING = 0.85
"""Its share of the time of code that does little but call, such as `named_parameters()`."""

traced_calls = [0]
"""How many Python calls syncbench's trace function has heard. On Python 3.11 that makes each much slower."""

if sys.platform == "linux":
    import resource

    def _times_asleep() -> int | None:
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
else:

    def _times_asleep() -> int | None:
        return None


@functools.cache
def tracing_us_per_call() -> float:
    """Measured on generators that are passed up a tree, as when torch lists a model's parameters."""
    heard = [0]
    files: dict[str, None] = {}

    def on_call(frame: FrameType, event: str, argument: object) -> None:
        heard[0] += 1
        files.get(frame.f_code.co_filename)

    def walk(name: str, depth: int) -> Iterator[tuple[str, int]]:
        yield name, depth
        for part in "abc" if depth else "":
            yield from walk(name + "." + part, depth - 1)

    def seconds(trace: Any) -> float:
        outer, started = sys.gettrace(), time.thread_time()
        set_hook(sys.settrace, trace)
        dict(walk("", 5))
        set_hook(sys.settrace, outer)
        return time.thread_time() - started

    plain, traced = (min(seconds(trace) for _ in range(3)) for trace in (None, on_call))
    return max(traced - plain, 0) * 1e6 / (heard[0] / 3)


class _Clock(threading.local):
    def __init__(self) -> None:
        self._wall, self._cpu, self._sleeps = time.perf_counter(), time.thread_time(), _times_asleep()
        self._calls = traced_calls[0]
        self.is_paused = False
        self.is_read = False
        """Laps are being taken. Until then a pause need not ask for the time, which takes system calls."""
        self.carried_us = 0.0
        """The part of this lap that came before a pause."""

    def lap_us(self) -> float:
        """The time that this thread computed or waited since the last call, but not its wait for a core."""
        self.is_read = True
        wall = time.perf_counter()
        wall_us = (wall - self._wall) * 1e6
        # Most laps are too short to hold a wait, and asking for the CPU time is a system call.
        cpu = self._cpu + wall_us / 1e6 if wall_us < _SHORTEST_WAIT_US else time.thread_time()
        lap_us = cpu_us = (cpu - self._cpu) * 1e6
        self._wall, self._cpu = wall, cpu
        if wall_us - lap_us > _SHORTEST_WAIT_US:
            before, self._sleeps = self._sleeps, _times_asleep()
            if before is None or before != self._sleeps:
                lap_us = wall_us
        calls, self._calls = traced_calls[0] - self._calls, traced_calls[0]
        if calls:
            lap_us -= min(calls * tracing_us_per_call() * _LARGER_FRAMES, cpu_us * _MOST_TRACING)
        lap_us, self.carried_us = lap_us + self.carried_us, 0.0
        return 0.0 if self.is_paused else lap_us


clock = _Clock()


@contextmanager
def paused() -> Iterator[None]:
    """Around work of syncbench's own that happens outside any torch call."""
    carried_us, was_paused = clock.lap_us() if clock.is_read else 0.0, clock.is_paused
    clock.is_paused = True
    try:
        yield
    finally:
        if clock.is_read:
            clock.lap_us()
        clock.is_paused, clock.carried_us = was_paused, carried_us
