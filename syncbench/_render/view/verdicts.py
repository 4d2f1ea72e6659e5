"""The one sentence that a report opens with."""

from collections.abc import Sequence

from syncbench._compare.diff import Change, Diff, per_step
from syncbench._record.result import Run
from syncbench._render import origin
from syncbench._render.blocks import Code, Line, Strong, joined
from syncbench._render.subjects import Subject
from syncbench._render.units import counted, duration, number
from syncbench._render.view import checks


def verdict(subject: Subject) -> Line:
    runs = subject.runs
    clauses = [_of_change(subject) if len(runs) > 1 else _of_run(subject), checks.clause(runs)]
    if subject.form == "comparison" and not clauses[-1]:
        clauses.append(["results not checked"])
    if subject.form == "case" and any(run.partial for run in runs[1:-1]):
        clauses.append([Strong("a variant did not finish", "bad")])
    return [*joined("; ", clauses), "."]


def overall(subjects: Sequence[Subject]) -> Line:
    if len(subjects) == 1:
        return verdict(subjects[0])
    runs = [run for subject in subjects for run in subject.runs]
    if not runs:
        return ["This result holds no runs."]
    if all(len(subject.runs) > 1 for subject in subjects):
        fewer = sum(_is_whole(subject) and subject.diff.outcome == "fewer" for subject in subjects)
        noun = "case" if all(subject.form == "case" for subject in subjects) else "comparison"
        claim = f"Fewer syncs in {fewer} of {counted(len(subjects), noun)}"
    else:
        claim = f"{counted(sum(run.syncs for run in runs), 'sync')} in {counted(len(runs), 'run')}"
    origins = " and ".join(dict.fromkeys(origin.of_counts([run]) for run in runs))
    clauses = [[Strong(claim), f" ({origins})"], checks.clause(runs)]
    if partial := sum(run.partial for run in runs):
        clauses.append([Strong(f"{counted(partial, 'run')} did not finish", "bad")])
    return [*joined("; ", clauses), "."]


def _is_whole(subject: Subject) -> bool:
    return all(run.used_device and not run.partial for run in (subject.runs[0], subject.runs[-1]))


def _of_run(subject: Subject) -> Line:
    [run] = subject.runs
    mark = f" ({origin.of_counts([run])})"
    opening: Line = [Strong("Partial result", "bad"), ": "] if run.partial else []
    if not run.sites:
        unused = ", but the device was never used" * (not run.used_device)
        steps = f" in {counted(run.steps, subject.step)}" if run.steps else ""
        tone_is_good = run.used_device and not run.partial
        return [*opening, Strong("No syncs", "good" if tone_is_good else "plain"), steps + mark + unused]
    total = f"{counted(run.syncs, 'sync')} at {counted(len(run.sites), 'site')}"
    ranks = f" on {len(run.ranks)} ranks" * (len(run.ranks) > 1)
    typical = per_step(run, run.sites)
    if run.source == "trace" or typical is None:
        return [*opening, Strong(total), ranks + mark, *_cost(run, subject.step)]
    when = f"in a typical {subject.step}" if any(s.phases for s in run.sites) else f"per {subject.step}"
    together = f" over {len(run.ranks)} ranks" * (len(run.ranks) > 1)
    return [*opening, Strong(f"{counted(typical, 'sync')} {when}"), f"{together}, and {total} in all{mark}"]


def _cost(run: Run, step: str) -> Line:
    if run.blocked_us is None:
        return []
    blocked = f" blocked the host for {duration(run.blocked_us)} ({'modelled' if run.source == 'sim' else 'measured'})"
    if run.saving is None:
        return [blocked]
    each = f" per {step}" * (run.steps > 0)
    doubt = ", which is doubtful" * bool(run.saving.doubt)
    return [
        blocked,
        f"; removing them would save an estimated {duration(run.saving.per_step_us)}{each}{doubt}",
    ]


def _of_change(subject: Subject) -> Line:
    for run in (subject.runs[0], subject.runs[-1]):
        if run.partial:
            return [Strong("No verdict", "bad"), ": ", Code(run.variant), " did not finish"]
    change = subject.diff
    is_per_step = change.by_step or (
        subject.form == "case" and change.before.per_step != change.after.per_step
    )
    is_per_step |= subject.form == "case" and change.outcome in ("moved", "no change")
    before, after = change.before.per_step, change.after.per_step
    unit, aside = f" per {subject.step}", ""
    if not is_per_step or before is None or after is None:
        if before is not None and after is not None:
            aside = f"{number(before)} to {number(after)}" if before != after else f"still {number(after)}"
            aside += f"{unit}; "
        before, after, unit = change.before.count, change.after.count, ""
    mark = f" ({aside}{origin.of_counts(subject.runs)})"
    unused = [run for run in (subject.runs[0], subject.runs[-1]) if not run.used_device]
    tail: Line = [", but ", Code(unused[-1].variant), " never used the device"] if unused else []
    if change.outcome in ("fewer", "more"):
        is_fewer = after < before
        claim = f"Syncs{unit} {'fall' if is_fewer else 'rise'} from {number(before)} to {number(after)}"
        return [Strong(claim, "good" if is_fewer else "bad"), mark, *_side_effects(subject), *tail]
    same = f": {counted(after, 'sync')}{unit} before and after{mark}"
    if change.outcome == "moved":
        return [
            Strong("No change in the count", "warning"),
            same,
            "; the wait only moved",
            *_move(change),
            *tail,
        ]
    if gone_or_new := change.having("removed", "added"):
        outside = f"; {counted(len(gone_or_new), 'site')} outside it came or went"
        return [Strong(f"No change in a typical {subject.step}", "warning"), same, outside, *tail]
    return [Strong("No change", "warning"), same, *tail]


def _side_effects(subject: Subject) -> Line:
    change = subject.diff
    added = len(change.having("added"))
    line: Line = [f", with {counted(added, 'site')} added"] if added else []
    if not added and subject.form == "comparison" and change.outcome == "fewer":
        line = [
            f", though {counted(len(change.grown), 'site')} grew" if change.grown else ", with none added"
        ]
    if change.outcome == "fewer" and (heir := change.heir):
        return [*line, ", but most of the waiting only moved to ", Code(heir.site.label)]
    return line


def _move(change: Diff) -> Line:
    def name(changes: Sequence[Change]) -> Line:
        return [Code(changes[0].site.label)] if len(changes) == 1 else [counted(len(changes), "site")]

    source, target = name(change.shrunk), name(change.grown)
    return [" within ", *target] if source == target else [" from ", *source, " to ", *target]
