"""The gate's findings in plain words, shared by its report and its annotations."""

from collections.abc import Iterator

from syncbench._gate.baseline import Budget
from syncbench._gate.verdict import Finding, RunVerdict, Verdict
from syncbench._text.units import counted, listed


def amount(budget: Budget | None) -> str:
    if budget is None:
        return "none"
    parts = [
        f"{budget.per_step} per step" if budget.per_step else "",
        "periodic" if budget.periodic else "",
        f"{budget.once} per run" if budget.once else "",
    ]
    return " + ".join(filter(None, parts)) or "none"


def describe(finding: Finding) -> str:
    text = f"Now: {amount(finding.now)}. In the baseline: {amount(finding.was)}."
    return f"{text} {finding.remark[0].upper()}{finding.remark[1:]}." if finding.remark else text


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
