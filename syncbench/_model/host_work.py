"""Telling the host work that a program does at every step from the accidents of one run.

It is the only measured part of a modelled step, and so the only part that has noise.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from statistics import median_low

from syncbench._events import Event, Launch, StepEnd, Wait

HOST_NOISE = 0.25
"""By how much two runs of one program usually differ in their measured host time."""
BUSY_FACTOR, BUSY_CHANGE_US = 3, 10_000
"""On a busy machine they differ by more, but not by more than both of these."""
_NOISY_FACTOR = 1 + 2 * HOST_NOISE
_UNMEASURED_US = 3000
"""The simulator reports nothing under 2 ms, so work up to this length comes and goes between runs."""

_Place = tuple[object, int]
"""A kernel's name or a site, and how often that has come up in its step."""


def steadied(events: Sequence[Event]) -> Sequence[Event]:
    """Each event gets the host time that most of the steps which got to its place had there.

    So a garbage collection, a late import or a busy machine does not count, while a data loader does.
    """
    if not any(event.host_us for event in events):
        return events
    places: dict[int, _Place] = {}
    measured: defaultdict[_Place, list[float]] = defaultdict(list)
    seen, steps = Counter[object](), 0
    for index, event in enumerate(events):
        if isinstance(event, StepEnd):
            seen.clear()
            steps += 1
        elif isinstance(event, Launch | Wait):
            name = event.name if isinstance(event, Launch) else event.sync.key
            seen[name] += 1
            places[index] = place = name, seen[name]
            measured[place].append(event.host_us)
    # What was seen only once in several steps may be such an accident.
    usual_us = {place: median_low(us) if len(us) > 1 or steps < 2 else 0 for place, us in measured.items()}
    return _with_host_times(events, {index: usual_us[place] for index, place in places.items()})


def signature(event: Event) -> Hashable:
    """What an event is known by on the other side of a change, where its line may be another."""
    if isinstance(event, Launch):
        return event.name, event.nbytes, event.flops, event.stream
    return (event.sync.kind, event.sync.op) if isinstance(event, Wait) else type(event).__name__


@dataclass
class _Gap:
    """What one side does between two launches that both sides have."""

    events: list[Hashable] = field(default_factory=list)
    work_us: dict[int, float] = field(default_factory=dict)
    """By the index of the event that it comes before."""

    @property
    def us(self) -> float:
        return sum(self.work_us.values())

    def scale(self, factor: float) -> None:
        self.work_us = {index: us * factor for index, us in self.work_us.items()}


def equalised(
    before: Sequence[Event], after: Sequence[Event], *, edits_host_code: bool
) -> tuple[Sequence[Event], Sequence[Event], float]:
    """The same steps on both sides of a change, with the same time for the same host work.

    Each side keeps its work where it did it, so moving a wait past a data loader still shows. Without
    `edits_host_code`, work can differ only right beside a changed wait or launch. The figure is the noise
    of all the work that does differ.
    """
    sides = steadied(before), steadied(after)
    counts = [Counter(signature(e) for e in side if isinstance(e, Launch)) for side in sides]
    common = {launch for launch, count in counts[0].items() if counts[1][launch] == count}
    olds, news = (_gaps(side, common) for side in sides)
    unequal = []
    for old, new in zip(olds, news, strict=True):
        is_touched = edits_host_code or old.events != new.events
        if is_touched and _differ(old.us, new.us, _NOISY_FACTOR):
            unequal.append((old, new))
        else:
            _level([old], [new])
    noise_us = 0.0
    if unequal and not _differ(*(sum(gap.us for gap in side) for side in zip(*unequal, strict=True))):
        _level(*zip(*unequal, strict=True))  # the work only moved
    else:
        for old, new in unequal:
            if edits_host_code or _differ(old.us, new.us, BUSY_FACTOR, BUSY_CHANGE_US):
                noise_us += HOST_NOISE * max(old.us, new.us)
            else:
                _level([old], [new])
    first, second = (
        _with_host_times(side, {index: us for gap in gaps for index, us in gap.work_us.items()})
        for side, gaps in zip(sides, (olds, news), strict=True)
    )
    return first, second, noise_us


def _gaps(events: Sequence[Event], common: set[Hashable]) -> list[_Gap]:
    gaps = [_Gap()]
    for index, event in enumerate(events):
        if event.host_us:
            gaps[-1].work_us[index] = event.host_us
        if (name := signature(event)) in common:
            gaps.append(_Gap())
        else:
            gaps[-1].events.append(name)
    # The steps are replayed in a circle, so the work that ends the last goes with what begins the first.
    if len(gaps) > 1:
        last = gaps.pop()
        gaps[0] = _Gap(last.events + gaps[0].events, last.work_us | gaps[0].work_us)
    return gaps


def _differ(one_us: float, other_us: float, factor: float = _NOISY_FACTOR, change_us: float = 0) -> bool:
    less_us, more_us = sorted((one_us, other_us))
    return more_us > max(factor * max(less_us, _UNMEASURED_US), less_us + change_us)


def _level(*sides: Sequence[_Gap]) -> None:
    """To the shorter of the two, since noise only ever adds time."""
    totals_us = [sum(gap.us for gap in gaps) for gaps in sides]
    for gaps, total_us in zip(sides, totals_us, strict=True):
        for gap in gaps if total_us else ():
            gap.scale(min(totals_us) / total_us)


def _with_host_times(events: Sequence[Event], times_us: dict[int, float]) -> Sequence[Event]:
    return [
        event
        if (us := times_us.get(index, event.host_us)) == event.host_us
        else dataclasses.replace(event, host_us=us)
        for index, event in enumerate(events)
    ]
