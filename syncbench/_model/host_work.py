"""Telling the host work that a loop does at every step from the accidents of one run."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median_low

from syncbench._events import Event, Launch, StepEnd, Wait

_Place = tuple[object, int]
"""A kernel's name or a site, and how often that has come up in its step."""


def steadied(events: Sequence[Event]) -> Sequence[Event]:
    """Each event gets the host time that most steps had at its place.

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
            if event.host_us:
                measured[place].append(event.host_us)
    usual_us = {place: median_low(times + [0] * (steps - len(times))) for place, times in measured.items()}
    return [
        dataclasses.replace(event, host_us=usual_us[places[index]])
        if places.get(index) in usual_us
        else event
        for index, event in enumerate(events)
    ]
