"""Holding a run against its baseline: each site in each loop, and then what excuses a rise."""

from collections.abc import Iterator

from msgspec.structs import replace

from syncbench._gate import data, migration, rates, takeovers
from syncbench._gate.baseline import FORMAT, RunBaseline
from syncbench._gate.budgets import SeenLoop, one_offs, seen_loops, whole_run
from syncbench._gate.findings import Finding, LoopChange, Status, paired_with
from syncbench._gate.pairs import Pair, paired
from syncbench._record.rates import with_steps_as_loop
from syncbench._record.result import LoopRate, Run

_SAVERS = ("torch/serialization.py", "torch/storage.py", "safetensors/")
_NEVER = LoopRate(count=0)


def findings(recorded: RunBaseline, run: Run, *, all_phases: bool) -> list[Finding]:
    run = with_steps_as_loop(migration.as_it_was_seen(run, recorded))
    outside, news = one_offs(run, all_phases=all_phases), seen_loops(run)
    olds = [old if old.passes else migration.as_long_as(old, news[0].budget) for old in recorded.loops]
    if recorded.format == 1:
        migration.count_one_offs_as_format_1(outside, run)
    gated = SeenLoop(None, whole_run([each for each in outside.budget.sites if each.once]), outside.sites)
    pairs = paired(Pair(whole_run([each for each in recorded.sites if each.once]), gated), olds, news)
    is_larger = run.parameter_count > recorded.parameters
    growth = 1 if all_phases else max(_growth(pair) for pair in pairs)

    for pair in pairs:
        for finding in _sites_of(pair):
            finding.status = _status(finding, pair, is_larger=is_larger, growth=growth)
            finding.is_out_of_reach = finding.status == "gone" and _is_out_of_reach(finding, pair)
            pair.findings.append(finding)
    takeovers.follow_moves(pairs)
    for pair in pairs:
        for finding in pair.findings:
            if finding.status in ("new", "higher") and (
                branch := data.behind_rise(
                    finding, pair, recorded, may_grow=is_larger and _are_copies(finding)
                )
            ):
                finding.status, finding.branch = "data", branch
            _hold_to_its_loops(finding, pair, pairs)
    takeovers.take_over(pairs)
    found = [finding for pair in pairs for finding in pair.findings]
    for finding in found:
        if finding.status == "new" and _was_not_recorded(finding, recorded, run, all_phases=all_phases):
            finding.status = "unrecorded"
    return [*found, *_new_and_ungated(recorded, outside)]


def _sites_of(pair: Pair) -> Iterator[Finding]:
    old, new = pair.old, pair.new
    seen = [(budget, new.sites[budget.key]) for budget in new.budget.sites] if new else []
    for finding in paired_with(old.sites if old else [], seen):
        finding.was_in, finding.now_in = old if finding.was else None, new.budget if new else None
        finding.loop = new.loop if new else None
        yield finding


def _status(finding: Finding, pair: Pair, *, is_larger: bool, growth: float) -> Status:
    """With `is_larger`, the model has more weights than before. Some loop is `growth` times as long."""
    was, now, old, new = finding.was, finding.now, pair.old, finding.now_in
    if not (now and new):
        return "gone"
    if not (was and old):
        return "unreached" if old and rates.is_unreached(now, new, old) else "new"
    if any(budget.periodic for budget in finding.recorded):  # only its typical step is known
        return "higher" if now.per_pass > was.per_pass else "lower" if now.per_pass < was.per_pass else "same"
    if not rates.exceeds(now, new, was, old):
        return "lower" if rates.exceeds(was, old, now, new) else "same"
    if pair.is_whole_run:  # what goes through a result for each step is as much longer as the run
        return "same" if _only_repeats(finding) and now.total <= was.total * growth else "higher"
    if rates.only_adds_unreached(now, new, was, old):
        return "unreached"
    is_occasional = not was.per_pass or old.role == "outer" or finding.identity.file.startswith(_SAVERS)
    if is_larger and is_occasional and _are_copies(finding) and 1 < was.most < now.most:  # a checkpoint
        return "higher" if rates.exceeds(_scaled(now, was.most / now.most), new, was, old) else "same"
    return "higher"


def _growth(pair: Pair) -> float:
    return pair.new.budget.passes / pair.old.passes if pair.old and pair.new else 1


def _only_repeats(finding: Finding) -> bool:
    return finding.now is not None and finding.now.total <= sum(site.repeats for site in finding.sites)


def _are_copies(finding: Finding) -> bool:
    return all(site.kind in ("download", "upload") for site in finding.sites)


def _scaled(rate: LoopRate, factor: float) -> LoopRate:
    names = ("count", "per_pass", "extra", "most_extra")
    return replace(rate, **{name: round(getattr(rate, name) * factor) for name in names})


def _is_out_of_reach(finding: Finding, pair: Pair) -> bool:
    """Whether this run ends before the pass in which the baseline's first came to a site."""
    if any(budget.periodic for budget in finding.recorded):
        return not (finding.was and finding.was.per_pass)
    rate = finding.was
    for each in pair.outwards(now=False):
        if each.old and each.new:
            return rate is not None and rates.is_unreached(rate, each.old, each.new.budget)
        rate = each.old.starts if each.old else None
    return False


def _hold_to_its_loops(finding: Finding, pair: Pair, pairs: list[Pair]) -> None:
    """A site that does the same in each pass still syncs more if its loop runs more."""
    for each in pair.outwards(now=True):
        if not each.new or finding.has_moved:
            return
        if finding.status == "new" and _is_unreached(each):
            finding.status = "unreached"
        is_passing = finding.status in ("same", "lower", "unreached", "data") and finding.was
        for change in (*_changes(each), *_feeding(each, pairs)) if is_passing else ():
            if not (branch := data.behind_change(change, each.old, each.new.budget)):
                finding.status, finding.loop_change, finding.branch = "higher", change, None
                return
            finding.status, finding.loop_change, finding.branch = "data", change, branch


def _is_unreached(pair: Pair) -> bool:
    parent = pair.new_parent
    if pair.old or not (pair.new and pair.new.budget.starts and parent and parent.old and parent.new):
        return False
    return rates.is_unreached(pair.new.budget.starts, parent.new.budget, parent.old)


def _changes(pair: Pair) -> Iterator[LoopChange]:
    if not (pair.new and (loop := pair.new.loop)):
        return
    old, new, parent = pair.old, pair.new.budget, pair.new_parent
    if old and old.bound:
        is_comparable = new.visits == old.visits and not new.depends_on_timing
        if new.passes > (old.passes if is_comparable else old.longest_visit * new.visits):
            yield LoopChange(loop, "longer", old.passes / old.visits, new.passes / new.visits)
    # A polling loop is seen only when it finds work, and how often it does is a matter of timing.
    if new.role == "polling" or not (new.starts and parent and parent.old and parent.new):
        return
    now, around = new.starts, parent.new.budget
    if old and old.starts and pair.old_parent is parent:
        sides = now, around, old.starts, parent.old
        is_more, before = rates.exceeds(*sides) and not rates.only_adds_unreached(*sides), old.starts.mean
    else:  # it is new, or has moved here
        before = old.visits / parent.old.passes if old else 0
        is_stage = new.role in ("steps", "outer")
        is_more = now.mean > before and not (is_stage or rates.is_unreached(now, around, parent.old))
    if is_more:
        yield LoopChange(loop, "more often", before, now.mean)


def _feeding(worker: Pair, pairs: list[Pair]) -> Iterator[LoopChange]:
    """A worker's length is a matter of timing, so it counts only if some loop hands over more work."""
    if not (worker.old and worker.new and worker.new.budget.depends_on_timing):
        return
    for feeder in (each for each in pairs if each is not worker):
        if (old := feeder.old) and feeder.new and feeder.new.loop and (now := feeder.new.budget.handovers):
            was, new = old.handovers or _NEVER, feeder.new.budget
            expected = worker.old.passes * new.passes / old.passes
            is_this_ones = worker.new.budget.passes > expected + (now.mean - was.mean) * new.passes / 2
            if is_this_ones and rates.exceeds(now, new, was, old):
                yield LoopChange(feeder.new.loop, "fed more", was.mean, now.mean)


def _was_not_recorded(finding: Finding, recorded: RunBaseline, run: Run, *, all_phases: bool) -> bool:
    """Whether an older format lists a site as a one-off, and could not have told that it repeats."""
    if recorded.format == FORMAT or not any(map(finding.is_like, recorded.sites)):
        return False
    if finding.loop and finding.now_in:
        return migration.was_left_out(finding.now_in, recorded)
    return _only_repeats(finding) and not all_phases and run.steps > 1


def _new_and_ungated(recorded: RunBaseline, outside: SeenLoop) -> Iterator[Finding]:
    """They pass, and are named. Format 1 did not list its own, so it cannot tell which are new."""
    seen = [(budget, outside.sites[budget.key]) for budget in outside.budget.sites if not budget.once]
    for finding in paired_with(recorded.all_sites, seen if recorded.format > 1 else []):
        if finding.sites and not finding.recorded:
            yield Finding("ungated", finding.statement, finding.sites)
