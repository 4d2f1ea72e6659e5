"""Verdicts on the files that `--same` names."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from syncbench._record.result import Check, Outcome
from syncbench._same_results.cells import Cells, Place, cells_of, column_of, number_in
from syncbench._same_results.rounding import FLOAT32_ROUNDING, spread_factor
from syncbench._secrets import redact_text
from syncbench._text.units import clipped, counted, listed

_ABSENT = object()
_BETWEEN_WORDS = re.compile(r"((?:[\s=,;|()\[\]{}]|(?<!\d):)+)")
_CLOCK = re.compile(
    r"time|date|clock|elapsed|duration|second|latency|speed|throughput|(?<![a-z])(?:ts?|eta|ms|s|secs?)$",
    re.IGNORECASE,
)
_LARGE_CHANGE = 0.1


@dataclass(frozen=True)
class _Difference:
    place: Place
    word: int | None
    """Which word of a text."""
    old: Any
    new: Any

    @property
    def column(self) -> Place:
        """Values that share one are deterministic together or not at all."""
        return column_of(self.place) + (() if self.word is None else (self.word,))

    @property
    def size(self) -> float | None:
        if all(_is_number(value) and abs(value) < 1e300 for value in (self.old, self.new)):
            return float(abs(self.new - self.old))
        return None


def file_check(
    name: str,
    before: bytes | None,
    after: bytes | None,
    again: Callable[[], bytes | None] = lambda: None,
    *,
    tolerance: float = FLOAT32_ROUNDING,
    remedy: str = "seed the program to compare this",
) -> Check:
    """From the file's contents, None where none was written. `again` is from a second run of "before"."""

    def check(outcome: Outcome, detail: str) -> Check:
        return Check(
            name=name, passed=outcome not in ("changed", "not checked"), outcome=outcome, detail=detail
        )

    if not before and not after:
        return check(
            "not checked", "neither side wrote this file" if before is after is None else "it is empty"
        )
    if before is None or after is None:
        return check("changed", f"only {'after' if before is None else 'before'} wrote this file")
    old, new = _alike(name, before, after)
    differences, roundings = _differences(old, new, tolerance)
    if not differences:
        return check(*_agreement(old, roundings))
    if (second := again()) is None:
        return check("changed", f"{_told(differences, old)}; no second run tells whether it is deterministic")
    spread = _by_column(_differences(old, cells_of(name, second, as_text=old.form == "text"), tolerance)[0])
    columns = _by_column(differences)
    if steady := [difference for difference in differences if difference.column not in spread]:
        return check("changed", f"{_told(steady, old)}; two runs of before agree" + " in that" * bool(spread))
    clocks = {column for column in columns if _is_clock(column)}
    for column, found in columns.items():
        if column not in clocks and _is_far_beyond(found, spread[column]):
            return check("changed", f"{_told(found, old)}; two runs of before differ far less")
    if varying := [difference for difference in differences if difference.column not in clocks]:
        return check(
            "not deterministic", f"{_told(varying, old)}; two runs of before differ as well: {remedy}"
        )
    excused = listed(sorted({_spelled(column_of(difference.place)) for difference in differences}))
    rest = {place: value for place, value in old.values.items() if not _is_clock(column_of(place))}
    if not rest:
        return check("not deterministic", f"it holds only {excused}, which differs in every run")
    outcome, detail = _agreement(Cells(old.form, rest), [r for r in roundings if r.place in rest])
    return check(outcome, f"{detail}, apart from {excused}, which differs in every run")


def _alike(name: str, *contents: bytes) -> list[Cells]:
    sides = [cells_of(name, content) for content in contents]
    if len({side.form for side in sides}) == 1:
        return [side.in_rows() for side in sides] if any(side.has_rows for side in sides) else sides
    return [cells_of(name, content, as_text=True) for content in contents]


def _agreement(cells: Cells, roundings: list[_Difference]) -> tuple[Outcome, str]:
    amount = counted(len(cells.values), "line" if cells.form == "text" else "value")
    if not roundings:
        return "same", f"the {cells.form} is equal ({amount})"
    worst = max(roundings, key=_relative)
    most = f"{_where(worst, cells)} differs most, by {_relative(worst):.1e} of its value"
    return "equal up to rounding", f"the {cells.form} is equal up to rounding ({amount}): {most}"


def _relative(difference: _Difference) -> float:
    return (difference.size or 0.0) / float(max(abs(difference.old), abs(difference.new)))


def _differences(old: Cells, new: Cells, tolerance: float) -> tuple[list[_Difference], list[_Difference]]:
    """Those beyond rounding, and those within it."""
    beyond: list[_Difference] = []
    within: list[_Difference] = []
    for place in old.values | new.values:
        for one in _in_cell(place, old.values.get(place, _ABSENT), new.values.get(place, _ABSENT)):
            rounds = one.size and float in (type(one.old), type(one.new)) and _relative(one) <= tolerance
            # In free text a float may as well be a version or a time of day.
            (within if rounds and one.word is None else beyond).append(one)
    return beyond, within


def _in_cell(place: Place, old: Any, new: Any) -> Iterator[_Difference]:
    is_equal = old == new and isinstance(old, bool) == isinstance(new, bool)
    if is_equal or (old != old and new != new):
        return
    if not (isinstance(old, str) and isinstance(new, str)):
        yield _Difference(place, None, old, new)
        return
    # Word by word, so that a time at the start of a line excuses only itself.
    words = zip_longest(*(_BETWEEN_WORDS.split(text) for text in (old, new)), fillvalue="")
    for index, pair in enumerate(words):
        if pair[0] != pair[1]:
            yield _Difference(place, index, *(word if (n := number_in(word)) is None else n for word in pair))


def _by_column(differences: list[_Difference]) -> dict[Place, list[_Difference]]:
    columns = defaultdict(list)
    for difference in differences:
        columns[difference.column].append(difference)
    return dict(columns)


def _is_clock(column: Place) -> bool:
    names = [part for part in column if isinstance(part, str)]
    return bool(names and _CLOCK.search(names[-1]))


def _is_far_beyond(differences: list[_Difference], spread: list[_Difference]) -> bool:
    """A column that varies a little from run to run must not excuse a large change."""
    if any(one.size is None for one in spread):
        return False
    if any(one.size is None for one in differences):
        return True
    apart, usual = (math.hypot(*(one.size or 0.0 for one in side)) for side in (differences, spread))
    size = math.hypot(*(one.old for one in differences))
    return apart > _LARGE_CHANGE * size and apart > spread_factor(len(spread)) * usual


def _told(differences: list[_Difference], cells: Cells) -> str:
    first, places = differences[0], len({difference.place for difference in differences})
    was, now = _shown(first.old), _shown(first.new)
    is_quotable = was != now and (first.word is None or (_is_number(first.old) and _is_number(first.new)))
    how = f"went from {was} to {now}" if is_quotable else "differs"
    return f"{_where(first, cells)} {how}" + f", and {places - 1} more" * (places > 1)


def _where(difference: _Difference, cells: Cells) -> str:
    place = difference.place
    if not (cells.has_rows and place and isinstance(place[0], int)):
        return _spelled(place) or "it"
    row = f"{'line' if cells.form == 'text' else 'row'} {place[0] + 1}"
    return f"{_spelled(place[1:])} in {row}" if place[1:] else row


def _spelled(place: Place) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)
    return clipped(redact_text("".join(parts).removeprefix(".")), 80)


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _shown(value: object) -> str:
    """Reports are published, and a program's output may hold a token. So only numbers are quoted."""
    if value is _ABSENT:
        return "nothing"
    return "some text" if isinstance(value, str) else clipped(json.dumps(value), 40)
