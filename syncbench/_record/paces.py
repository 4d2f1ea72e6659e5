"""How often something happens in the passes of a loop: counting it, and adding counts up."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from syncbench._record.result import Pace, SourceLoop
from syncbench._record.steps import typical_count


@dataclass(slots=True)
class _Sightings:
    passes: int
    first: int
    earliest: int
    last: int


class PaceTally:
    """Its memory grows with the number of different counts, and not with the passes."""

    def __init__(self) -> None:
        self._by_count: dict[int, _Sightings] = {}
        self._in_first_pass = 0

    def add(self, count: int, *, number: int, number_in_visit: int) -> None:
        """A pass in which it happened. `number` counts the passes of all visits to the loop."""
        if number == 1:
            self._in_first_pass += count
        else:
            self._note(count, _Sightings(1, number, number_in_visit, number))

    def extend(self, later: "PaceTally", passes_before: int) -> None:
        """Add what another process saw of the same loop."""
        if later._in_first_pass:
            self.add(later._in_first_pass, number=passes_before + 1, number_in_visit=1)
        for count, seen in later._by_count.items():
            self._note(
                count,
                _Sightings(seen.passes, passes_before + seen.first, seen.earliest, passes_before + seen.last),
            )

    def pace(self, loop: SourceLoop) -> Pace:
        """Call once, after the last pass."""
        warm_up = self._in_first_pass if loop.has_warm_up else 0
        if self._in_first_pass and not warm_up:
            self._note(self._in_first_pass, _Sightings(1, 1, 1, 1))
        passes = Counter({count: seen.passes for count, seen in self._by_count.items()})
        typical = typical_count(passes, loop.passes - loop.has_warm_up)
        sightings = self._by_count.values()
        return Pace(
            loop=loop.id,
            count=warm_up + sum(count * times for count, times in passes.items()),
            warm_up=warm_up,
            per_pass=typical,
            extra=sum(max(count - typical, 0) * times for count, times in passes.items()),
            most_extra=max(passes, default=typical) - typical,
            first=min((seen.first for seen in sightings), default=0),
            earliest=min((seen.earliest for seen in sightings), default=0),
            last=max((seen.last for seen in sightings), default=0),
            first_extra=min(
                (seen.first for count, seen in self._by_count.items() if count > typical), default=0
            ),
        )

    def _note(self, count: int, new: _Sightings) -> None:
        seen = self._by_count.setdefault(count, new)
        if seen is not new:
            seen.passes += new.passes
            seen.first, seen.last = min(seen.first, new.first), max(seen.last, new.last)
            seen.earliest = min(seen.earliest, new.earliest)


def side_by_side(paces: Sequence[Pace]) -> Pace:
    """One pace for several in the same passes: those of a statement's sites, or of a job's ranks."""
    return replace(
        paces[0],
        count=sum(pace.count for pace in paces),
        warm_up=sum(pace.warm_up for pace in paces),
        per_pass=sum(pace.per_pass for pace in paces),
        extra=sum(pace.extra for pace in paces),
        most_extra=sum(pace.most_extra for pace in paces),
        first=min((pace.first for pace in paces if pace.first), default=0),
        earliest=min((pace.earliest for pace in paces if pace.earliest), default=0),
        last=max(pace.last for pace in paces),
        first_extra=min((pace.first_extra for pace in paces if pace.first_extra), default=0),
    )


def by_loop(paces: Iterable[Pace]) -> dict[str, Pace]:
    groups = defaultdict(list)
    for pace in paces:
        groups[pace.loop].append(pace)
    return {loop: side_by_side(group) for loop, group in groups.items()}


def merged_loops(loops: Iterable[SourceLoop]) -> list[SourceLoop]:
    """The loops of several ranks. As with steps, passes are not summed over them."""
    groups = defaultdict(list)
    for loop in loops:
        groups[loop.id].append(loop)
    merged = []
    for group in groups.values():
        starts = [loop.starts for loop in group if loop.starts]
        longest = max(group, key=lambda loop: loop.passes)
        merged.append(replace(longest, starts=side_by_side(starts) if starts else None))
    return in_source_order(merged)


def in_source_order(loops: Iterable[SourceLoop]) -> list[SourceLoop]:
    """By call path, each before those inside it. Unlike the order in time, it is the same in every run."""
    unplaced = sorted(
        loops, key=lambda loop: [(at.file, at.line) for at in (*loop.callers[::-1], loop.location)]
    )
    ordered = []

    def place(loop: SourceLoop) -> None:
        unplaced.remove(loop)
        ordered.append(loop)
        for inner in [each for each in unplaced if each.parent == loop.id]:
            place(inner)

    while unplaced:
        outermost = next((loop for loop in unplaced if loop.parent is None), unplaced[0])
        outermost.starts = None  # a deep recursion can make a loop its own ancestor
        place(outermost)
    return ordered
