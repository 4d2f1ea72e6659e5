"""The gate's findings in plain words, shared by its report and its annotations."""

from collections.abc import Iterator

from syncbench._gate.baseline import Budget
from syncbench._gate.findings import Finding, Held
from syncbench._gate.verdict import RunVerdict, Verdict
from syncbench._text.units import counted, listed, number

_LOOP_CHANGES = {
    "longer": "runs longer: its passes in a visit",
    "more often": "runs more often: its visits in a pass of the loop around it",
    "fed more": "gives other threads more to do: its handovers in a pass",
}


def amount(budget: Budget | Held | None) -> str:
    if budget is None:
        return "none"
    if isinstance(budget, Held):
        return _in_loop(budget)
    parts = [
        f"{budget.per_step} per step" if budget.per_step else "",
        "periodic" if budget.periodic else "",
        f"{budget.once} per run" if budget.once else "",
    ]
    return " + ".join(filter(None, parts)) or "none"


def _in_loop(held: Held) -> str:
    rate, loop = held.rate, held.loop
    unit = "step" if not loop.file else "call" if loop.role == "task" else "pass"
    if rate.extra or rate.fewer:
        return f"{number(rate.total(loop))} in {counted(loop.gated_passes, unit)}"
    return f"{number(rate.per_pass)} per {unit}"


def remarks(finding: Finding) -> Iterator[str]:
    """What a reader should know beside its counts."""
    if finding.statement.stall:
        yield "a stall: it issues no synchronize, but may hold the host"
    if change := finding.loop_change:
        figures = f"from {number(round(change.was, 2))} to {number(round(change.now, 2))}"
        yield f"the loop at {change.loop.label} {_LOOP_CHANGES[change.how]} rose {figures}"
    if finding.has_moved and isinstance(finding.was, Held):
        yield f"the baseline has it in another loop, `{finding.was.loop.statement}`"
    if upgrade := finding.upgrade:
        library, was, now = upgrade.library, upgrade.was, upgrade.now
        if was:
            yield f"in an upgraded dependency: {library} {was} in the baseline, {now} now"
        else:
            yield f"in a new or upgraded dependency: {library} {now}, which the baseline does not list"
    if finding.status == "unreached":
        yield "what is new comes only in passes that the baseline's run was too short to reach"
    if finding.status == "gone" and _is_periodic(finding.was):
        yield "this run may only be too short to reach it"


def _is_periodic(budget: Budget | Held | None) -> bool:
    if isinstance(budget, Held):
        return not budget.rate.per_pass
    return budget is not None and not (budget.per_step or budget.once)


def describe(finding: Finding) -> str:
    where = f" in the loop at {finding.loop.label}" if finding.loop and finding.loop.location.file else ""
    counts = f"Now: {amount(finding.now)}{where}. In the baseline: {amount(finding.was)}."
    return " ".join([counts, *(f"{remark[0].upper()}{remark[1:]}." for remark in remarks(finding))])


def faults(verdict: RunVerdict) -> Iterator[str]:
    """What is wrong with a run as a whole."""
    run = verdict.run
    if run.partial:
        yield f"it did not finish: {run.failure}" if run.failure else "it did not finish"
    elif not run.used_device:
        yield 'it never used the device, so it could not have synced: does it choose "cuda"?'
    if verdict.mismatch:
        yield f"its counts cannot be compared: {verdict.mismatch}"
    for check in run.checks:
        if not check.as_intended:
            what = "passed, though it is meant to fail" if check.passed else "failed"
            yield f'the check "{check.name}" {what}' + (f": {check.detail}" if check.detail else "")


def reasons(verdict: Verdict, *, counts: bool = True) -> str:
    """Why the gate failed, as in "1 new site and 1 race". Without `counts`, only why a run is unsound."""
    runs = [each.run for each in verdict.runs]
    tallies = [
        (sum(run.partial for run in runs), "unfinished run", ""),
        (sum(not (run.used_device or run.partial) for run in runs), "run", " that never used the device"),
        (sum(len(run.races) for run in runs), "race", ""),
        (sum(not check.as_intended for run in runs for check in run.checks), "failed check", ""),
    ]
    if counts:
        tallies += [
            (sum(bool(run.mismatch) for run in verdict.runs), "run", " unlike the baseline's"),
            (len(verdict.having("new")), "new site", ""),
            (len(verdict.having("higher")), "site", " with a higher count"),
        ]
    return listed([counted(count, noun) + rest for count, noun, rest in tallies if count])
