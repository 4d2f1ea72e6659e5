"""Holding a run against budgets that know no loops: all of format 1's, and the one-offs of format 2."""

from collections.abc import Iterator

from msgspec.structs import replace

from syncbench._gate.baseline import Budget, RunBaseline, Statement
from syncbench._gate.budgets import budget_of, one_offs, statements
from syncbench._gate.findings import Finding, Status, paired_with
from syncbench._record.rates import count_in
from syncbench._record.result import Run, Site


def findings(recorded: RunBaseline, run: Run, *, all_phases: bool) -> Iterator[Finding]:
    """Of format 1, which knows one loop and gates the rest by presence."""
    seen = [
        (budget, sites)
        for statement, sites in statements(run)
        if not statement.stall and (budget := budget_of(run, statement, sites, all_phases=all_phases))
    ]
    for match in paired_with(recorded.sites, seen):
        was, now = _summed(match.was), _summed(match.now)
        yield match.finding(_status(was, now, run, match.sites), was, now)


def one_off_findings(recorded: RunBaseline, run: Run, *, all_phases: bool) -> Iterator[Finding]:
    seen = one_offs(run, all_phases=all_phases)
    gated = [(budget, sites) for budget, sites in seen if budget.once]
    for match in paired_with([budget for budget in recorded.sites if budget.once], gated):
        was, now = _summed(match.was), _summed(match.now)
        yield match.finding(_status(was, now, run, match.sites), was, now)
    known: list[Statement] = [
        *recorded.sites,
        *(site for loop in recorded.loops or [] for site in loop.sites),
    ]
    for named in paired_with(known, [(budget, sites) for budget, sites in seen if not budget.once]):
        if named.now and not named.was:
            yield named.finding("ungated", None, None)


def _summed(budgets: list[Budget]) -> Budget | None:
    if not budgets:
        return None
    return replace(
        budgets[0],
        per_step=sum(budget.per_step for budget in budgets),
        periodic=any(budget.periodic for budget in budgets),
        once=sum(budget.once for budget in budgets),
    )


def _status(was: Budget | None, now: Budget | None, run: Run, sites: list[Site]) -> Status:
    if was is None or now is None:
        return "new" if now else "gone"
    if (now.per_step, now.periodic, now.once) == (was.per_step, was.periodic, was.once):
        return "same"
    return "higher" if _exceeds(now, was, run, sites) else "lower"


def _exceeds(now: Budget, was: Budget, run: Run, sites: list[Site]) -> bool:
    if now.per_step > was.per_step or now.once > was.once:
        return True
    if was.periodic or not now.periodic:
        return False
    # Logging every tenth step in place of every step is a fix. Rare bursts that outweigh the gain are not.
    return now.per_step == was.per_step or count_in(sites, "steady", "periodic") > was.per_step * run.steps
