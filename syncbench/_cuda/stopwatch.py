"""Timing steps on the GPU's own clock, without making the host wait."""

from itertools import pairwise
from typing import Any

import torch

_MOST_LAPS = 1000
_internals: Any = torch._C


class Stopwatch:
    """Records an event at each lap. It never queries one: a capture on any thread would forbid that."""

    def __init__(self) -> None:
        self.is_running = True
        self._events: list[torch.cuda.Event] = []
        self._device: int | None = None

    @property
    def laps(self) -> int:
        """How many whole ones there are."""
        return max(len(self._events) - 1, 0)

    def lap(self) -> None:
        if not self.is_running or self.laps == _MOST_LAPS:
            return
        if self._device is None:
            self._device = _device_in_use()
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._device))
        self._events.append(event)

    def read_us(self) -> list[float]:
        """The length of each lap. This waits for the last one to end."""
        for event in self._events:
            event.synchronize()
        return [1000 * start.elapsed_time(end) for start, end in pairwise(self._events)]


def _device_in_use() -> int:
    """A program may use `cuda:1` without making it current, and an event would then start another GPU."""
    current = torch.cuda.current_device()
    return next(
        filter(_internals._cuda_hasPrimaryContext, (current, *range(torch.cuda.device_count()))), current
    )
