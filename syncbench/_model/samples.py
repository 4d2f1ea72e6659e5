"""The passes of a simulated run whose every event was kept, and how they stand for all the others."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from syncbench._events import Event, StepEnd


@dataclass
class Samples:
    """Those of one process. Steps are counted from 1, and each ends with its `StepEnd`."""

    steps: dict[int, list[Event]] = field(default_factory=dict)
    kinds: list[Hashable] = field(default_factory=list)
    """Of every step of the run, kept or not. Steps that sync at the same sites are of one kind."""
    loops: dict[str, list[Event]] = field(default_factory=dict)
    """A few whole passes of some loops, by id."""
    notes: set[str] = field(default_factory=set)
    """What the run says of its modelled times, and so must unsay if it is modelled again."""

    def events(self, numbers: Iterable[int]) -> list[Event]:
        return [event for number in numbers for event in self.steps[number]]


def split_passes(events: Sequence[Event]) -> list[list[Event]]:
    """Whatever follows the last `StepEnd` is left out."""
    passes: list[list[Event]] = [[]]
    for event in events:
        passes[-1].append(event)
        if isinstance(event, StepEnd):
            passes.append([])
    return passes[:-1]


def in_proportion(kept: Collection[int], kinds: Sequence[Hashable], most: int) -> list[int]:
    """Kept steps, some more than once, among which each kind has the share that it has in the run.

    `kinds` is of every step. A kind that is rarer than one in twice `most` is left out.
    """
    if len(kept) >= len(kinds) - 1:  # all but the first
        return sorted(kept)
    by_kind = defaultdict(list)
    for number in sorted(kept):
        by_kind[kinds[number - 1]].append(number)
    counts = Counter(kind for kind in kinds[1:] if kind in by_kind)
    if not counts:
        return []
    length = min(max(len(kept), round(counts.total() / min(counts.values()))), max(most, len(kept)))
    placed = []
    for kind, numbers in by_kind.items():
        quota = round(length * counts[kind] / counts.total())
        placed += [((turn + 0.5) / quota, numbers[turn % len(numbers)]) for turn in range(quota)]
    return [number for _, number in sorted(placed)]
