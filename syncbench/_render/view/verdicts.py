"""The one sentence that a report opens with."""

import math
from collections.abc import Sequence

from syncbench._diff.diff import Change, Diff, has_steps, per_step
from syncbench._record.result import Run
from syncbench._render import origin
from syncbench._render.blocks import Code, Line, Strong, Tone, joined
from syncbench._render.subjects import Subject
from syncbench._render.view import checks, hazards, loops, ranks
from syncbench._render.view.lead import lead
from syncbench._text.units import counted, duration, number


def verdict(subject: Subject) -> Line:
    runs = subject.runs
    clauses = [_of_change(subject) if len(runs) > 1 else _of_run(runs[0], subject.step)]
    clauses += [hazards.stall_clause(runs), _time_clause(subject), checks.clause(runs)]
    if subject.form == "case":
        clauses.insert(1, checks.mended(runs[0], runs[-1]))
    is_comparable = subject.form == "comparison" or (len(runs) > 1 and not obstacle(subject))
    if is_comparable and not any(run.checks for run in runs):
        clauses.append(["results not checked"])
    return _sentence([*clauses, _unfinished(runs[1:-1], "variant")])


def overall(subjects: Sequence[Subject]) -> Line:
    if len(subjects) == 1:
        return verdict(subjects[0])
    runs = [run for subject in subjects for run in subject.runs]
    if not runs:
        return ["This result holds no runs."]
    if all(len(subject.runs) > 1 for subject in subjects):
        fewer = sum(not obstacle(subject) and subject.diff.outcome == "fewer" for subject in subjects)
        noun = "case" if all(subject.form == "case" for subject in subjects) else "comparison"
        claim = f"Fewer syncs in {fewer} of {counted(len(subjects), noun)}"
        if more := sum(not obstacle(subject) and subject.diff.outcome == "more" for subject in subjects):
            claim += f", and more in {more}"
    else:
        claim = f"{counted(sum(run.syncs for run in runs), 'sync')} in {counted(len(runs), 'run')}"
    origins = " and ".join(dict.fromkeys(origin.of_counts([run]) for run in runs))
    return _sentence([[Strong(claim), f" ({origins})"], checks.clause(runs), _unfinished(runs, "run")])


def _sentence(clauses: Sequence[Line]) -> Line:
    return [*joined("; ", clauses), "."]


def _unfinished(runs: Sequence[Run], noun: str) -> Line:
    partial = sum(run.partial for run in runs)
    return [Strong(f"{counted(partial, noun)} did not finish", "bad")] if partial else []


def _of_run(run: Run, step: str) -> Line:
    mark = f" ({origin.of_counts([run])})"
    opening: Line = [Strong("Partial result", "bad"), ": "] if run.partial else []
    if not run.sites and not run.used_device:
        # A trace may have been recorded without the GPU's side, so it tells nothing of the program.
        cause = "the trace holds no calls to a GPU" if run.source == "trace" else "the device was never used"
        return [*opening, Strong("Nothing to count", "warning"), f": {cause}"]
    if not run.sites:
        steps = f" in {counted(run.steps, step)}" * has_steps(run)
        return [*opening, Strong("0 syncs") if run.partial else Strong("No syncs", "good"), steps + mark]
    total = f"{counted(run.syncs, 'sync')} at {counted(len(run.sites), 'site')}"
    over_ranks = f" over {len(run.ranks)} ranks" * (len(run.ranks) > 1)
    typical = per_step(run, run.sites)
    if leading := loops.leading(run):
        claim, rest = loops.headline(run, leading)
        return [*opening, Strong(claim), *rest, f"{over_ranks}, and {total} in all{mark}"]
    if typical is None:
        return [*opening, Strong(total), over_ranks + mark, *_cost(run, step)]
    if run.source == "trace":  # too short a window, often, to have a typical step
        average = Strong(f"{counted(run.syncs / run.steps, 'sync')} per {step}")
        return [*opening, average, f": {total}{over_ranks}{mark}", *_cost(run, step)]
    when = f"in a typical {step}" if any(site.phases for site in run.sites) else f"per {step}"
    if over_ranks and typical and not ranks.odd_ranks(run):
        over_ranks += f" ({number(typical / len(run.ranks))} on each)"
    busiest = loops.busiest(run)
    where: Line = [", most in ", *loops.name(busiest)] if busiest and busiest.role != "steps" else []
    claim = f"{counted(typical, 'sync')} {when}"
    mean = loops.beside(typical, loops.mean_per_step(run))
    return [*opening, Strong(claim), mean, over_ranks, *where, f", and {total} in all{mark}"]


def _cost(run: Run, step: str) -> Line:
    if run.blocked_us is None:
        return []
    text = f" blocked the host for {duration(run.blocked_us)} in all ({origin.how_timed(run)})"
    if saving := run.saving:
        gain = f"{duration(saving.per_step_us)}{f' per {step}' * has_steps(run)}"
        text += f"; removing them would save {gain if saving.per_step_us >= 0.05 else 'nothing'}"
        text += " (a doubtful estimate)" if saving.doubt else " (estimated)"
    return [text]


def obstacle(subject: Subject) -> Line:
    """Why the counts of the two sides say nothing about the change."""
    for run in (subject.runs[0], subject.runs[-1]):
        if run.partial:
            return [Code(run.variant), " did not finish"]
        if not run.used_device and not run.sites:
            lack = "holds no calls to a GPU" if run.source == "trace" else "never used the device"
            return [Code(run.variant), f" {lack}"]
    return []


def _of_change(subject: Subject) -> Line:
    if reason := obstacle(subject):
        return [Strong("No verdict", "bad"), ": ", *reason]
    change = subject.diff
    first = lead(subject)
    before, after, unit = first.before, first.after, first.unit
    mark = f" ({'; '.join(filter(None, [first.aside, origin.of_counts(subject.runs)]))})"
    if not math.isclose(before, after):
        tone: Tone = "bad" if after > before else "warning" if first.is_mixed else "good"
        claim = f"Syncs{unit} {'fall' if after < before else 'rise'} from {number(before)} to {number(after)}"
        return [
            Strong(claim, tone),
            *first.place,
            mark,
            *_side_effects(subject),
        ]
    same = f": {counted(after, 'sync')}{unit} before and after{mark}"
    if change.outcome == "moved":
        return [Strong("No change in the count", "warning"), same, "; the wait only moved", *_move(change)]
    if gone_or_new := change.having("removed", "added"):
        outside = f"; {counted(len(gone_or_new), 'site')} outside it came or went"
        return [Strong(f"No change in a typical {subject.step}", "warning"), same, outside]
    return [Strong("No change", "warning"), same]


def _time_clause(subject: Subject) -> Line:
    """Only times that were measured in pairs earn a place in the verdict."""
    times = subject.runs[-1].times
    if not (subject.form == "comparison" and times and (ratio := times.step_ratio)) or obstacle(subject):
        return []
    tones: dict[str, Tone] = {"faster": "good", "slower": "bad"}
    how = origin.how_timed(subject.runs[-1])
    figures = f"{ratio.median:.3g}× per {subject.step}, {ratio.low:.3g} to {ratio.high:.3g}; {how}"
    claim = ratio.verdict if ratio.verdict in tones else f"time {ratio.verdict}"
    return [Strong(claim, tones.get(ratio.verdict, "plain")), f" ({figures})"]


def _side_effects(subject: Subject) -> Line:
    change = subject.diff
    successor = change.successor if change.outcome == "fewer" else None
    if subject.form == "case":  # each variant has code of its own, so its sites are all new
        return [", but most of the waiting remains, at ", Code(successor.site.label)] if successor else []
    if added := change.having("added"):
        text = f", with {counted(len(added), 'site')} added"
    elif change.outcome == "more":
        return []
    else:
        text = f", though {counted(len(change.grown), 'site')} grew" if change.grown else ", with none added"
    return (
        [text, ", but most of the waiting only moved to ", Code(successor.site.label)]
        if successor
        else [text]
    )


def _move(change: Diff) -> Line:
    def name(changes: Sequence[Change]) -> Line:
        return [Code(changes[0].site.label)] if len(changes) == 1 else [counted(len(changes), "site")]

    source, target = name(change.shrunk), name(change.grown)
    return [", to other code at ", *target] if source == target else [" from ", *source, " to ", *target]
