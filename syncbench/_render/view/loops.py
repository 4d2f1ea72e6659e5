"""A program's loops, and which of them a report leads with."""

from collections.abc import Sequence
from dataclasses import dataclass

from syncbench._record.rates import rate_in_steps
from syncbench._record.result import LoopRate, Run, Site, SourceLoop
from syncbench._render import origin
from syncbench._render.blocks import Aside, Code, Line, joined
from syncbench._render.subjects import Subject
from syncbench._render.view import frames
from syncbench._text.units import counted, duration, number

_MOST_ESSENTIAL = 3
_FEW_PASSES = 3
_TELLING_SHARE = 0.1
"""A mean is given beside a typical count that it differs from by more than this."""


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


def _inside(run: Run, loop: SourceLoop) -> list[SourceLoop]:
    """At any depth. Each loop stands before those inside it."""
    found = [loop]
    for each in run.loops:
        if each is not loop and any(each.parent == outer.id for outer in found):
            found.append(each)
    return found[1:]


def _is_like_epochs(run: Run, loop: SourceLoop) -> bool:
    """A trial run cuts the loops inside it short, so in a real run they would outweigh it."""
    is_outer = loop.role == "outer" or (loop.role != "steps" and loop.passes <= _FEW_PASSES)
    return is_outer and any(run.syncs_per_pass(inner) for inner in _inside(run, loop))


def per_pass(run: Run, loop: SourceLoop) -> float:
    """In a typical pass, with the loops inside it at their means, as its time has them."""
    return run.syncs_per_pass(loop) + sum(map(run.syncs_in, _inside(run, loop))) / max(loop.passes, 1)


def mean_per_pass(run: Run, loop: SourceLoop) -> float:
    own = sum(pace.total for site, pace in run.sites_in(loop) if frames.recurs(site))
    return per_pass(run, loop) - run.syncs_per_pass(loop) + own / max(loop.passes - loop.has_warm_up, 1)


def mean_per_step(run: Run) -> float | None:
    """Without the first step and without checkpoints. None where the run does not tell."""
    if run.steps < 2 or not all(site.phases for site in run.sites):
        return None
    rates = [rate_in_steps(site, run) for site in run.sites if frames.recurs(site)]
    has_first = any(rate.warm_up for rate in rates) or not any(rate.per_pass for rate in rates)
    return sum(rate.total for rate in rates) / (run.steps - has_first)


def means_per_step(subject: Subject) -> list[float | None]:
    means = [(mean_per_step(side.run), side.scale) for side in (subject.diff.before, subject.diff.after)]
    return [mean and mean * scale for mean, scale in means]


def telling(typical: Sequence[float | None], means: Sequence[float | None]) -> Sequence[float | None]:
    """The means, if the passes differ enough for any of them to add to its typical count."""
    pairs = zip(typical, means, strict=True)
    differ = any(
        None not in (n, mean) and abs((mean or 0) - (n or 0)) > _TELLING_SHARE * (n or 0) for n, mean in pairs
    )
    return [mean and float(f"{mean:.{2 if mean < 10 else 6}g}") for mean in means] if differ else []


def beside(typical: float, mean: float | None) -> str:
    return "".join(f" ({number(told or 0)} on average)" for told in telling([typical], [mean]))


def busiest(run: Run) -> SourceLoop | None:
    """The loop in which a run of full length would sync most."""
    return next((loop for loop in syncing(run) if not _is_like_epochs(run, loop)), None)


def leading(run: Run) -> SourceLoop | None:
    """The busiest loop, unless the typical step speaks for it."""
    loop = busiest(run)
    return loop if loop and not keeps_step(run, loop) else None


def headline(run: Run, loop: SourceLoop) -> tuple[str, Line]:
    """A claim, and the words that follow it."""
    passes = f"the {counted(loop.passes, 'pass')} of "
    if run.syncs_per_pass(loop):
        typical = per_pass(run, loop)
        mean = beside(typical, mean_per_pass(run, loop))
        return f"{counted(typical, 'sync')} per pass", [f"{mean} in {passes}", *name(loop)]
    return counted(run.syncs_in(loop), "sync"), [f" in {passes}", *name(loop)]


def lines(run: Run) -> list[Line]:
    """One for each loop that syncs. The verdict and the sites tell enough of most."""
    found = syncing(run)
    news = [loop for loop in found[:_MOST_ESSENTIAL] if loop.role != "outer" and not keeps_step(run, loop)]
    return [_line(run, loop) if loop in news else Aside(_line(run, loop)) for loop in found]


def _line(run: Run, loop: SourceLoop) -> Line:
    what = "Task at " if loop.role == "task" else "Loop at "
    typical, inner = per_pass(run, loop), sum(map(run.syncs_in, _inside(run, loop)))
    text = f": {counted(loop.passes, 'pass')}, {counted(typical, 'sync')} per pass"
    text += f"{beside(typical, mean_per_pass(run, loop))}, {number(run.syncs_in(loop) + inner)} in all"
    text += f", {number(inner)} of them in its inner loops" * bool(inner)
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
        typical, count = sum(pace.per_pass for pace in members), sum(pace.count for pace in members)
        saving = members[0].saving if len(members) == 1 else None
        saved = f", saving {duration(saving.per_step_us)} per pass if removed" if saving else ""
        rate = f"{number(typical)} per pass of " if typical else f"{number(count)} in "
        parts.setdefault(loop.label, [rate, *name(loop), saved])
    return joined("; ", list(parts.values()))


@dataclass(frozen=True)
class LoopChange:
    """A loop on both sides of a comparison. A figure is None on a side that lacks the loop."""

    loop: SourceLoop
    per_pass: Sequence[float | None]
    means: Sequence[float | None]
    counts: Sequence[int]
    """Its own syncs. The other figures include those of the loops inside it."""
    is_like_epochs: bool
    pass_us: Sequence[float | None]


def changes(subject: Subject) -> list[LoopChange]:
    """The loops that sync on either side, but for those that the typical step speaks for."""
    runs, found = (subject.runs[0], subject.runs[-1]), []
    for pair in subject.diff.loops:
        sides = list(zip(runs, pair, strict=True))
        loop = pair[1] or pair[0]
        if loop and any(at and run.syncs_in(at) and not keeps_step(run, at) for run, at in sides):
            found.append(
                LoopChange(
                    loop,
                    per_pass=[per_pass(run, at) if at else None for run, at in sides],
                    means=[mean_per_pass(run, at) if at else None for run, at in sides],
                    counts=[run.syncs_in(at) if at else 0 for run, at in sides],
                    is_like_epochs=any(at and _is_like_epochs(run, at) for run, at in sides),
                    pass_us=[at.pass_us if at else None for at in pair],
                )
            )
    return sorted(found, key=lambda one: (-abs(one.counts[1] - one.counts[0]), -max(one.counts)))
