"""Choosing the steps whose launches are recorded for the time model. Describing a launch costs time."""

from syncbench._events import Sync
from syncbench._options import RunOptions

FIRST_STEPS = range(2, 6)
"""The first step of all creates state lazily, so it stands for no other."""
_MOST_LAUNCHES = 50_000
_CHEAP_LAUNCHES = 10_000
"""A comparison records every step until it has this many, which is all of most short runs."""

_Kind = frozenset[tuple[str | None, int | None]]


class StepSampler:
    """Says whether the step under way is recorded. It starts with the process, before any step is known.

    A profile takes the first few steps. The first side of a comparison also hunts for a step of each kind,
    and the other side takes the same steps as the first.
    """

    def __init__(self, options: RunOptions) -> None:
        self.is_recording = True
        self._hunts = options.samples_each_kind and not options.sampled_steps
        self._wanted = set(options.sampled_steps)
        self._launches = 0
        self._most_launches = _MOST_LAUNCHES
        self._lines: set[tuple[str | None, int | None]] = set()
        self._recorded: set[_Kind] = set()
        self._last_missed: dict[_Kind, int] = {}

    def launched(self) -> None:
        self._launches += self.is_recording
        self.is_recording &= self._launches < self._most_launches

    def waited(self, sync: Sync) -> None:
        if self._hunts:
            self._lines.add((sync.file, sync.line))

    def step_ended(self, number: int) -> None:
        kind, self._lines = frozenset(self._lines), set()
        if self._hunts and number > 1 and self._launches < 2 * _MOST_LAUNCHES:
            self._hunt(kind, number)
        # With several optimizers, an update is known to end only in the step after it, so that is kept too.
        is_wanted = not self._wanted.isdisjoint((number, number + 1))
        is_early = number + 1 in FIRST_STEPS or (self._hunts and self._launches < _CHEAP_LAUNCHES)
        self._most_launches = _MOST_LAUNCHES * (2 if is_wanted else 1)
        self.is_recording = (is_wanted or is_early) and self._launches < self._most_launches

    def _hunt(self, kind: _Kind, number: int) -> None:
        """A step's kind, the lines at which it syncs, is known only once it is over. So guess its return."""
        if self.is_recording:
            self._recorded.add(kind)
        elif kind not in self._recorded:
            last = self._last_missed.get(kind)
            periods = [number - last] if last else [number - 1, number]
            self._wanted.update(number + period for period in (1, *periods))
            self._last_missed[kind] = number
