"""The figure that a comparison leads with, in its verdict and in its graph alike."""

import math
from dataclasses import dataclass

from syncbench._render.blocks import Line
from syncbench._render.subjects import Subject
from syncbench._render.view import loops
from syncbench._text.units import number


@dataclass(frozen=True)
class Lead:
    before: float
    after: float
    unit: str = ""
    """As in " per update". Empty for totals."""
    place: Line = ()
    """The loop, where the unit is one of its passes."""
    aside: str = ""
    """The figure that does not lead."""
    is_mixed: bool = False
    """The totals went the other way."""


def lead(subject: Subject) -> Lead:
    """Syncs per step, or per pass of the loop that changed most. Totals lead if neither changed."""
    change, unit = subject.diff, f" per {subject.step}"
    before, after = change.before.per_step, change.after.per_step
    totals = change.before.count, change.after.count
    in_all = "" if subject.form == "case" else f"{_span(*totals)} in all"
    if before is not None and after is not None and change.by_step:
        return Lead(before, after, unit)
    steady_change = abs((after or 0) - (before or 0)) * subject.runs[-1].steps
    for loop in loops.changes(subject)[:1]:
        old, new = (per_pass or 0 for per_pass in loop.per_pass)
        if abs(loop.counts[1] - loop.counts[0]) > steady_change and _sign(old, new) == _sign(*totals) != 0:
            return Lead(old, new, " per pass", [" in ", *loops.name(loop.loop)], in_all)
    if before is None or after is None:
        return Lead(*totals)
    if not math.isclose(before, after):  # means per step are sums of fractions
        is_opposed = _sign(before, after) == -_sign(*totals)
        return Lead(
            before,
            after,
            unit,
            aside=f"but {_span(*totals)} in all" if is_opposed else in_all,
            is_mixed=is_opposed,
        )
    if totals[0] != totals[1]:
        return Lead(*totals, aside=f"still {number(after)}{unit}")
    return Lead(before, after, unit, aside=in_all) if after or subject.form == "case" else Lead(*totals)


def _span(before: float, after: float) -> str:
    return f"{number(before)} to {number(after)}" if before != after else number(after)


def _sign(before: float, after: float) -> int:
    return (after > before) - (after < before)
