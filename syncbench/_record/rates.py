"""How often something happens in the passes of a loop: counting it, and adding counts up.

A run's steps are such a loop too, so that whoever reads rates needs no second account of them.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from syncbench._events import Location
from syncbench._record.result import LoopRate, Phase, Run, Site, SourceLoop
from syncbench._record.steps import LISTED_STEPS, typical_count

STEPS = "steps"
"""The id of the loop that stands for a run's steps."""


@dataclass(slots=True)
class _Sightings:
    passes: int
    first: int
    earliest: int
    last: int


class RateTally:
    """The counts of one thing in the passes of one loop, from which its `LoopRate` is made at the end.

    Its memory grows with the number of different counts, and not with the passes.
    """

    def __init__(self) -> None:
        self._by_count: dict[int, _Sightings] = {}
        self._in_first_pass = 0

    def add(self, count: int, *, number: int, number_in_visit: int) -> None:
        """A pass in which it happened. `number` counts the passes of all visits to the loop."""
        if number == 1:
            self._in_first_pass += count
        else:
            self._note(count, _Sightings(1, number, number_in_visit, number))

    def extend(self, later: "RateTally", passes_before: int) -> None:
        """Add what another process saw of the same loop."""
        if later._in_first_pass:
            self.add(later._in_first_pass, number=passes_before + 1, number_in_visit=1)
        for count, seen in later._by_count.items():
            self._note(
                count,
                _Sightings(seen.passes, passes_before + seen.first, seen.earliest, passes_before + seen.last),
            )

    @property
    def most(self) -> int:
        """In any pass, the first included."""
        return max([self._in_first_pass, *self._by_count])

    def rate(self, loop: SourceLoop) -> LoopRate:
        """Call once, after the last pass."""
        warm_up = self._in_first_pass if loop.has_warm_up else 0
        if self._in_first_pass and not warm_up:
            self._note(self._in_first_pass, _Sightings(1, 1, 1, 1))
        passes = Counter({count: seen.passes for count, seen in self._by_count.items()})
        typical = typical_count(passes, loop.passes - loop.has_warm_up)
        sightings = self._by_count.values()
        return LoopRate(
            loop=loop.id,
            count=warm_up + sum(count * times for count, times in passes.items()),
            warm_up=warm_up,
            passes=loop.passes - loop.has_warm_up,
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


def side_by_side(rates: Sequence[LoopRate]) -> LoopRate:
    """One rate for several in the same passes: those of a statement's sites, or of a job's ranks."""
    is_split = any(rate.rest for rate in rates)
    return replace(
        rates[0],
        count=sum(rate.count for rate in rates),
        warm_up=sum(rate.warm_up for rate in rates),
        passes=max(rate.passes for rate in rates),
        per_pass=sum(rate.per_pass for rate in rates),
        extra=sum(rate.extra for rate in rates),
        most_extra=sum(rate.most_extra for rate in rates),
        first=min((rate.first for rate in rates if rate.first), default=0),
        earliest=min((rate.earliest for rate in rates if rate.earliest), default=0),
        last=max(rate.last for rate in rates),
        first_extra=min((rate.first_extra for rate in rates if rate.first_extra), default=0),
        rest=side_by_side([rate.rest or rate for rate in rates]) if is_split else None,
    )


def by_loop(rates: Iterable[LoopRate]) -> dict[str, LoopRate]:
    groups = defaultdict(list)
    for rate in rates:
        groups[rate.loop].append(rate)
    return {loop: side_by_side(group) for loop, group in groups.items()}


def count_in(sites: Iterable[Site], *phases: Phase) -> int:
    return sum(site.phases.get(phase, 0) for site in sites for phase in phases)


def rate_in_steps(site: Site, run: Run) -> LoopRate:
    """With each step for a pass, whichever loops of the source the site is in."""
    extra, listed = count_in([site], "periodic"), site.periodic_steps
    first = 2 if site.per_step else min(listed, default=0)
    return LoopRate(
        loop=STEPS,
        count=count_in([site], "first", "steady", "periodic"),
        warm_up=count_in([site], "first"),
        passes=run.steps,
        per_pass=site.per_step,
        extra=extra,
        most_extra=math.ceil(extra / len(listed)) if listed else extra,
        first=first,
        earliest=first,
        last=listed[-1] if 0 < len(listed) < LISTED_STEPS and not site.per_step else run.steps,
    )


def with_steps_as_loop(run: Run) -> Run:
    """The run with its steps among its loops, unless a loop of the source holds them already."""
    if run.steps < 2 or any(_may_hold_steps(loop, run) for loop in run.loops):
        return run
    loop = SourceLoop(
        id=STEPS, location=Location("", 0, ""), role="steps", passes=run.steps, longest=run.steps
    )
    loop.has_warm_up = count_in([*run.sites, *run.stalls], "first") > 0

    def in_loop(site: Site) -> Site:
        rate = replace(rate_in_steps(site, run), passes=loop.passes - loop.has_warm_up)
        if site.paces or not rate.count:
            return site
        site = replace(site, gathers=site.gathers | {STEPS: site.gathers[""]} if "" in site.gathers else {})
        if sum(branch.count for branch in site.branches) < site.count:  # their steps are not known
            return replace(site, paces=[rate], repeats=min(site.repeats, site.count - rate.count))
        rate.rest = LoopRate(count=0, passes=rate.passes)
        most = max(rate.most, rate.warm_up)
        branches = [replace(branch, loop=STEPS, most=min(branch.most, most)) for branch in site.branches]
        return replace(site, paces=[rate], branches=branches, repeats=0)

    sites, stalls = ([*map(in_loop, each)] for each in (run.sites, run.stalls))
    return replace(run, loops=[*run.loops, loop], sites=sites, stalls=stalls)


def _may_hold_steps(loop: SourceLoop, run: Run) -> bool:
    calls_modules = loop.role == "model" or loop.depends_on_timing
    return loop.role == "steps" or (run.step_basis == "module" and calls_modules)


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
