"""A stopwatch for the time that a simulated program spends on its own, with syncbench's work left out."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SHORTEST_WAIT_US = 50

if sys.platform == "linux":
    import resource

    def _times_asleep() -> int | None:
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
else:

    def _times_asleep() -> int | None:
        return None


class _Clock(threading.local):
    def __init__(self) -> None:
        self._wall, self._cpu, self._sleeps = time.perf_counter(), time.thread_time(), _times_asleep()
        self.is_paused = False
        self.carried_us = 0.0
        """The part of this lap that came before a pause."""

    def lap_us(self) -> float:
        """The time that this thread computed or waited since the last call, but not its wait for a core."""
        wall = time.perf_counter()
        wall_us = (wall - self._wall) * 1e6
        # Most laps are too short to hold a wait, and asking for the CPU time is a system call.
        cpu = self._cpu + wall_us / 1e6 if wall_us < _SHORTEST_WAIT_US else time.thread_time()
        lap_us = (cpu - self._cpu) * 1e6
        self._wall, self._cpu = wall, cpu
        if wall_us - lap_us > _SHORTEST_WAIT_US:
            before, self._sleeps = self._sleeps, _times_asleep()
            if before is None or before != self._sleeps:
                lap_us = wall_us
        lap_us, self.carried_us = lap_us + self.carried_us, 0.0
        return 0.0 if self.is_paused else lap_us


clock = _Clock()


@contextmanager
def paused() -> Iterator[None]:
    """Around work of syncbench's own that happens outside any torch call."""
    carried_us, was_paused = clock.lap_us(), clock.is_paused
    clock.is_paused = True
    try:
        yield
    finally:
        clock.lap_us()
        clock.is_paused, clock.carried_us = was_paused, carried_us
