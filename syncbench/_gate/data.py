"""Counts that differ because the data do: a value read from the device decides, in code that is unchanged."""

from syncbench._gate import rates
from syncbench._gate.baseline import LoopBudget, RunBaseline
from syncbench._gate.findings import Finding, LoopChange
from syncbench._gate.pairs import Pair
from syncbench._record.result import DataBranch, LoopRate


def behind_rise(finding: Finding, pair: Pair, recorded: RunBaseline, *, may_grow: bool) -> DataBranch | None:
    """The branch that accounts for a site being new or higher. With `may_grow`, it copies a larger model."""
    now, was = finding.now, finding.was
    if not (now and finding.now_in):
        return None
    loop = finding.loop
    branches = [each for site in finding.sites for each in site.branches if not loop or each.loop == loop.id]
    budgets = finding.recorded or [each for each in recorded.all_sites if finding.is_like(each)]
    if not branches:
        return _behind_new_loop(finding, pair, recorded, is_known=bool(budgets))
    for test in {branch.test for branch in branches}:
        own = [branch for branch in branches if branch.test == test]
        most = sum(budget.tests.get(test, 0) for budget in budgets)
        if most and (may_grow or sum(branch.most for branch in own) <= most):
            continue
        is_uneven = any(rate and (rate.extra or rate.shortfall) for rate in (was, now))
        if not all(_is_intact(branch, recorded) for branch in own):
            return None
        if most and not all(each.repeats == "no" or (each.repeats == "limit" and is_uneven) for each in own):
            return None
        if not most and not all(_may_have_been_skipped(branch, now) for branch in own):
            return None
    if loop is None:
        is_rest_within = now.total - sum(branch.count for branch in branches) <= (was.total if was else 0)
    elif was and finding.was_in and not finding.has_moved:
        is_rest_within = not rates.exceeds(now.rest or now, finding.now_in, was.rest or was, finding.was_in)
    else:
        is_rest_within = not (now.rest or now).total
    return max(branches, key=lambda branch: branch.count) if is_rest_within else None


def behind_change(change: LoopChange, old: LoopBudget | None, new: LoopBudget) -> DataBranch | None:
    """The branch that accounts for a loop running longer, or more often."""
    if old and change.how == "more often" and old.entered_by == new.entered_by:
        return change.loop.entered_by
    if old and change.how == "longer" and old.ended_by == new.ended_by and (branch := change.loop.ended_by):
        # A `for` that is equally long in all its visits ran to its limit, which a setting may have raised.
        return branch if branch.repeats != "limit" or old.longest or new.longest else None
    return None


def _behind_new_loop(
    finding: Finding, pair: Pair, recorded: RunBaseline, *, is_known: bool
) -> DataBranch | None:
    loop = finding.loop
    if pair.old or not (loop and loop.starts and (branch := loop.entered_by)):
        return None
    callers = {(site.caller.file, site.caller.function) for site in finding.sites if site.caller}
    is_in_its_code = callers == {(loop.location.file, loop.location.function)}
    is_unchanged = (is_known or is_in_its_code) and _is_intact(branch, recorded)
    return branch if is_unchanged and _may_have_been_skipped(branch, loop.starts) else None


def _is_intact(branch: DataBranch, recorded: RunBaseline) -> bool:
    return branch.code in recorded.guarded_code.split()


def _may_have_been_skipped(branch: DataBranch, now: LoopRate) -> bool:
    """A branch that is taken in most passes was taken before too, so then it is the sync that is new."""
    return not (branch.has_flags or branch.repeats == "limit" or (now.per_pass and now.passes > 1))
