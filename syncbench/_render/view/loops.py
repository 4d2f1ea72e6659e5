"""A program's loops, and which of them a report leads with."""

from collections.abc import Sequence
from dataclasses import dataclass

from syncbench._record.rates import rate_in_steps
from syncbench._record.result import LoopRate, Run, Site, SourceLoop
from syncbench._render import origin
from syncbench._render.blocks import Aside, Code, Line, joined
from syncbench._render.subjects import Subject
from syncbench._text.units import counted, duration, number

_MOST_ESSENTIAL = 3


def name(loop: SourceLoop) -> Line:
    return ["the task at " if loop.role == "task" else "the loop at ", Code(loop.label)]


def syncing(run: Run) -> list[SourceLoop]:
    """The busiest first."""
    return sorted((loop for loop in run.loops if run.syncs_in(loop)), key=lambda loop: -run.syncs_in(loop))


def keeps_step(run: Run, loop: SourceLoop) -> bool:
    """Whether the count for a typical step already speaks for most of a loop's syncs."""
    rates = ((rate, rate_in_steps(site, run)) for site, rate in run.sites_in(loop))
    steady = sum(min(rate.count, steps.per_pass * steps.passes) for rate, steps in rates)
    return steady > run.syncs_in(loop) / 2


def leading(run: Run) -> SourceLoop | None:
    """The loop that syncs most, unless the typical step speaks for it."""
    loop = run.busiest_loop
    return loop if loop and not keeps_step(run, loop) else None


def headline(run: Run, loop: SourceLoop) -> tuple[str, Line]:
    """A claim, and the words that follow it."""
    passes = f"the {counted(loop.passes, 'pass')} of "
    if per_pass := run.syncs_per_pass(loop):
        return f"{counted(per_pass, 'sync')} per pass", [f" in {passes}", *name(loop)]
    return counted(run.syncs_in(loop), "sync"), [f" in {passes}", *name(loop)]


def lines(run: Run) -> list[Line]:
    """One for each loop that syncs. The verdict and the sites tell enough of most."""
    found = syncing(run)
    news = [loop for loop in found[:_MOST_ESSENTIAL] if loop.role != "outer" and not keeps_step(run, loop)]
    return [_line(run, loop) if loop in news else Aside(_line(run, loop)) for loop in found]


def _line(run: Run, loop: SourceLoop) -> Line:
    what = "Task at " if loop.role == "task" else "Loop at "
    text = f": {counted(loop.passes, 'pass')}, {counted(run.syncs_per_pass(loop), 'sync')} per pass"
    text += f", {number(run.syncs_in(loop))} in all"
    if loop.pass_us is not None:
        saved = f", or {duration(loop.saving.per_step_us)} less without them" if loop.saving else ""
        text += f"; {duration(loop.pass_us)} per pass{saved} ({origin.how_timed(run)})"
    return [what, Code(loop.label), text + "."]


def paces(run: Run, sites: Sequence[Site]) -> Line:
    """How often the sites sync in each loop, where the typical step does not tell."""
    by_id = {loop.id: loop for loop in run.loops}
    found: dict[str, list[LoopRate]] = {}
    for pace in (pace for site in sites for pace in site.paces if pace.loop in by_id):
        found.setdefault(pace.loop, []).append(pace)
    parts: dict[str, Line] = {}  # by line, which several call paths may share
    for members in sorted(found.values(), key=lambda members: -sum(pace.count for pace in members))[:3]:
        loop = by_id[members[0].loop]
        if loop.role == "steps" and keeps_step(run, loop):
            continue
        per_pass, count = sum(pace.per_pass for pace in members), sum(pace.count for pace in members)
        saving = members[0].saving if len(members) == 1 else None
        saved = f", saving {duration(saving.per_step_us)} per pass if removed" if saving else ""
        rate = f"{number(per_pass)} per pass of " if per_pass else f"{number(count)} in "
        parts.setdefault(loop.label, [rate, *name(loop), saved])
    return joined("; ", list(parts.values()))


@dataclass(frozen=True)
class LoopChange:
    """A loop on both sides of a comparison. A figure is None on a side that lacks the loop."""

    loop: SourceLoop
    per_pass: Sequence[int | None]
    counts: Sequence[int]
    pass_us: Sequence[float | None]


def changes(subject: Subject) -> list[LoopChange]:
    """The loops that sync on either side, but for those that the typical step speaks for."""
    runs, found = (subject.runs[0], subject.runs[-1]), []
    for pair in subject.diff.loops:
        sides = list(zip(runs, pair, strict=True))
        loop = pair[1] or pair[0]
        if loop and any(at and run.syncs_in(at) and not keeps_step(run, at) for run, at in sides):
            per_pass = [run.syncs_per_pass(at) if at else None for run, at in sides]
            counts = [run.syncs_in(at) if at else 0 for run, at in sides]
            found.append(LoopChange(loop, per_pass, counts, [at.pass_us if at else None for at in pair]))
    return sorted(found, key=lambda one: (-abs(one.counts[1] - one.counts[0]), -max(one.counts)))
