"""The places where two documents differ, and what a second run of the first shows about each."""

import math
import re
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from syncbench._same_results.cells import Cells, Place, column_of
from syncbench._same_results.noise import follows_the_clock
from syncbench._same_results.words import (
    keeps_its_measures,
    last_place,
    quantity_in,
    stretches,
    stretches_of_lines,
    template_of,
    words_of,
)

ABSENT = object()
_LAYOUT = -1.0
_LAST_PLACE_MARGIN = 100
"""A printed number may tip over by one in its last place, if that is at most this many tolerances."""
_DAY = 86_400


@dataclass(frozen=True)
class Difference:
    place: Place
    word: float | None
    """Which word of a text. Halves lie between two words."""
    old: Any
    new: Any
    column: Place
    """Values that share one vary together or not at all."""

    @property
    def numbers(self) -> tuple[float, float] | None:
        """Both values, if they are numbers with the same unit."""
        if self.word is None:
            return (self.old, self.new) if {type(self.old), type(self.new)} <= {int, float} else None
        old, new = (quantity_in(word) if isinstance(word, str) else None for word in (self.old, self.new))
        return (old[0], new[0]) if old and new and old[1] == new[1] else None

    @property
    def size(self) -> float | None:
        numbers = self.numbers
        if numbers and all(abs(number) < 1e300 for number in numbers):
            return float(abs(numbers[1] - numbers[0]))
        return None

    @property
    def relative(self) -> float:
        numbers, size = self.numbers, self.size
        if numbers is None or size is None:
            return math.inf
        return size and size / max(map(abs, numbers))

    def is_rounding(self, tolerance: float) -> bool:
        numbers, size = self.numbers, self.size
        if numbers is None or size is None or float not in map(type, numbers) or _is_about_now(numbers[0]):
            return False
        step = 0.0 if self.word is None else min(last_place(self.old), last_place(self.new))
        tips_over = size <= 1.01 * step and self.relative <= min(_LAST_PLACE_MARGIN * tolerance, 0.01)
        return self.relative <= tolerance or tips_over


def differences(old: Cells, new: Cells) -> list[Difference]:
    """Each at its place in `old`."""
    values = _lined_up(old, new) if old.form == "text" else new.values
    found: list[Difference] = []
    for place in old.values | values:
        was, now = old.values.get(place, ABSENT), values.get(place, ABSENT)
        if (was == now and isinstance(was, bool) == isinstance(now, bool)) or (was != was and now != now):
            continue
        column = (template_of(now if was is ABSENT else was),) if old.form == "text" else column_of(place)
        if isinstance(was, str) and isinstance(now, str):
            found += [Difference(place, at, a, b, (*column, str(at))) for at, a, b in _in_text(was, now)]
        else:
            found.append(Difference(place, None, was, now, column))
    return found


def _lined_up(old: Cells, new: Cells) -> dict[Place, Any]:
    """The lines of `new` at the places of their counterparts. An added one follows the line before it."""
    lines = list(new.values.values())
    if len(lines) == len(old.values):
        return new.values
    placed: dict[Place, Any] = {}
    for olds, news in stretches_of_lines(list(old.values.values()), lines):
        for offset, index in enumerate(news):
            placed[(olds[offset],) if offset < len(olds) else (olds.stop, offset)] = lines[index]
    return placed


def _in_text(was: str, now: str) -> Iterator[tuple[float, Any, Any]]:
    """Word by word, so that a time at the start of a line excuses only itself."""
    old, new = words_of(was), words_of(now)
    if old == new:
        yield _LAYOUT, was, now
    for olds, news in stretches(old, new):
        if len(olds) == len(news):
            yield from ((i, old[i], new[j]) for i, j in zip(olds, news, strict=True) if old[i] != new[j])
        else:
            instead = " ".join(new[news.start : news.stop]) or ABSENT
            yield from ((index, old[index], instead) for index in olds)
            if not olds:
                yield olds.start - 0.5, ABSENT, instead


def _is_about_now(number: float) -> bool:
    """Times since 1970 are so large that two of them look like roundings of each other."""
    return any(abs(number / unit - time.time()) < _DAY for unit in (1, 1e3, 1e6, 1e9))


class Repetition:
    """How a second run of the same code, with its clocks skewed, differs from the first."""

    def __init__(self, found: list[Difference], pids: Collection[int]) -> None:
        self._twins = {(one.place, one.word): one for one in found}
        self._pids = pids
        self.noise: dict[Place, list[Difference]] = {}
        """By column, the differences that neither a clock nor an id explains."""
        for one in found:
            if not self.explains(one):
                self.noise.setdefault(one.column, []).append(one)

    def explains(self, difference: Difference) -> bool:
        """Whether it is in a time, a rate, an id or a path that is new in every run."""
        if (twin := self._twins.get((difference.place, difference.word))) is None:
            return False
        if twin.word == _LAYOUT:
            return True
        if numbers := twin.numbers:
            if type(numbers[0]) is int and all(number in self._pids for number in numbers):
                return True
            if twin.size is None:
                return False
            apart = None if difference is twin else difference.size
            step = 1.0 if type(numbers[0]) is int else last_place(str(twin.old)) * (twin.word is not None)
            return self._has_other_unit(twin) or follows_the_clock(
                abs(numbers[0]), abs(numbers[1]), twin.size, apart, step
            )
        if twin.word is None or not isinstance(twin.new, str):
            return False
        if not keeps_its_measures(str(twin.old), twin.new, str(difference.new)):
            return False
        if twin.old is ABSENT or (quantity := quantity_in(twin.old)) is None:
            return bool(re.search(r"[\d/]", twin.new if twin.old is ABSENT else twin.old + twin.new))
        # The number has gained a unit, as when seconds turn into minutes, or it was an id all along.
        return bool(quantity[1] or re.search(r"\d:\d|\d ?[a-df-z]|[a-z]\d", twin.new, re.IGNORECASE))

    def _has_other_unit(self, twin: Difference) -> bool:
        """A progress bar turns from it/s to s/it."""
        following = None if twin.word is None else self._twins.get((twin.place, twin.word + 1))
        return following is not None and str(following.old).split("/")[::-1] == str(following.new).split("/")
