"""Holding a run against a baseline, loop by loop."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from syncbench._diff.loops import LoopTraits, match_loops
from syncbench._gate import rates
from syncbench._gate.baseline import LoopBudget, Rate, RunBaseline, SiteRate
from syncbench._gate.budgets import SeenLoop, seen_loops, summed
from syncbench._gate.findings import Finding, Held, LoopChange, Status, paired_with
from syncbench._record.result import Run

_SAVERS = ("torch/serialization.py", "torch/storage.py", "safetensors/")


@dataclass
class _Pair:
    """A loop on both sides, or on one."""

    old: LoopBudget | None
    new: SeenLoop | None
    old_parent: "_Pair | None" = None
    new_parent: "_Pair | None" = None
    findings: list[Finding] = field(default_factory=list)

    def is_inside(self, outer: "_Pair", *, now: bool) -> bool:
        parent = self.new_parent if now else self.old_parent
        return parent is not None and (parent is outer or parent.is_inside(outer, now=now))


def findings(recorded: RunBaseline, run: Run, *, may_grow: bool) -> list[Finding]:
    """With `may_grow`, the model is larger than the baseline's, and so are its checkpoints."""
    pairs = _paired_loops(recorded.loops or [], seen_loops(run))
    for pair in pairs:
        pair.findings = list(_sites_of(pair, may_grow))
    for pair in pairs:
        _follow_moves(pair, pairs)
    return [_with_its_loop(finding, pair, pairs) for pair in pairs for finding in pair.findings]


def _paired_loops(olds: list[LoopBudget], news: list[SeenLoop]) -> list[_Pair]:
    partners = match_loops([*map(_traits, olds)], [_traits(new.budget) for new in news])
    of_new = [
        _Pair(olds[partners[index]] if index in partners else None, new) for index, new in enumerate(news)
    ]
    of_old = {old: of_new[new] for new, old in partners.items()}
    gone = {index: _Pair(old, None) for index, old in enumerate(olds) if index not in of_old}
    of_old |= gone
    pairs = [*of_new, *gone.values()]
    for pair in pairs:
        if pair.old and pair.old.inside is not None:
            pair.old_parent = of_old[pair.old.inside]
        if pair.new and pair.new.budget.inside is not None:
            pair.new_parent = of_new[pair.new.budget.inside]
    return pairs


def _traits(loop: LoopBudget) -> LoopTraits:
    syncs = tuple(site.statement for site in loop.sites)
    return LoopTraits(loop.file, loop.function, loop.statement, loop.role, syncs)


def _sites_of(pair: _Pair, may_grow: bool) -> Iterator[Finding]:
    old, new = pair.old, pair.new
    seen = [(rate, new.sites[rate.key]) for rate in new.budget.sites] if new else []
    for match in paired_with(old.sites if old else [], seen):
        was = Held(summed(match.was), old) if old and match.was else None
        now = Held(summed(match.now), new.budget) if new and match.now else None
        is_saver = all(site.file.startswith(_SAVERS) for site in match.now)
        status = _status(was, now, pair, may_grow=may_grow and _are_copies(match.now), is_saver=is_saver)
        yield match.finding(status, was, now, new.loop if new else None)


def _are_copies(sites: list[SiteRate]) -> bool:
    return all(site.kinds and {*site.kinds} <= {"download", "upload"} for site in sites)


def _status(was: Held | None, now: Held | None, pair: _Pair, *, may_grow: bool, is_saver: bool) -> Status:
    if now is None:
        return "gone"
    if was is None:
        return "unreached" if pair.old and rates.is_unreached(now.rate, now.loop, pair.old) else "new"
    if rates.exceeds(now.rate, now.loop, was.rate, was.loop):
        if rates.only_adds_unreached(now.rate, now.loop, was.rate, was.loop):
            return "unreached"
        is_occasional = not was.rate.per_pass or was.loop.role == "outer"
        is_checkpoint = may_grow and was.most > 1 and (is_occasional or is_saver)
        if not is_checkpoint or now.most <= was.most:
            return "higher"
        as_small = _scaled(now.rate, was.most / now.most)
        return "higher" if rates.exceeds(as_small, now.loop, was.rate, was.loop) else "same"
    return "lower" if rates.exceeds(was.rate, was.loop, now.rate, now.loop) else "same"


def _scaled(rate: Rate, factor: float) -> Rate:
    counts = {
        name: round(getattr(rate, name) * factor) for name in ("per_pass", "extra", "fewer", "most_extra")
    }
    return Rate(first=rate.first, earliest=rate.earliest, last=rate.last, **counts)


def _follow_moves(pair: _Pair, pairs: list[_Pair]) -> None:
    """A sync that left one loop for the loop around it, or for one inside it, is judged by the outer one."""
    for other in pairs:
        moved_in = pair.is_inside(other, now=True)
        outer = other if moved_in else pair
        if not (outer.old and outer.new and (moved_in or other.is_inside(pair, now=False))):
            continue
        for arrived in [finding for finding in pair.findings if finding.status == "new"]:
            left = next(
                (each for each in other.findings if each.status == "gone" and arrived.is_like(each)), None
            )
            if left and isinstance(left.was, Held) and isinstance(arrived.now, Held):
                was = left.was.mean * left.was.loop.passes / outer.old.passes
                now = arrived.now.mean * arrived.now.loop.passes / outer.new.budget.passes
                status: Status = "higher" if now > was * 1.001 else "lower" if was > now * 1.001 else "same"
                other.findings.remove(left)
                pair.findings[pair.findings.index(arrived)] = replace(
                    arrived, status=status, was=left.was, is_respelled=True, has_moved=True
                )


def _with_its_loop(finding: Finding, pair: _Pair, pairs: list[_Pair]) -> Finding:
    """A site that does the same in each pass still syncs more if its loop runs more."""
    loop: _Pair | None = pair
    while loop and loop.new and not finding.has_moved:
        if _is_unreached(loop) and finding.status == "new":
            return replace(finding, status="unreached")
        if (
            finding.status in ("same", "lower", "unreached")
            and finding.was
            and (change := _change(loop) or _feeding(loop, pairs))
        ):
            return replace(finding, status="higher", loop_change=change)
        loop = loop.new_parent
    return finding


def _is_unreached(pair: _Pair) -> bool:
    parent = pair.new_parent
    if pair.old or not (pair.new and pair.new.budget.starts and parent and parent.old and parent.new):
        return False
    return rates.is_unreached(pair.new.budget.starts, parent.new.budget, parent.old)


def _change(pair: _Pair) -> LoopChange | None:
    assert pair.new
    old, new, parent = pair.old, pair.new.budget, pair.new_parent
    if old and old.bound:
        is_comparable = new.visits == old.visits and not new.depends_on_timing
        if new.passes > (old.passes if is_comparable else old.longest_visit * new.visits):
            return LoopChange(pair.new.loop, "longer", old.passes / old.visits, new.passes / new.visits)
    # A polling loop is seen only when it finds work, and how often it does is a matter of timing.
    if new.role == "polling" or not (new.starts and parent and parent.old and parent.new):
        return None
    now = Held(new.starts, parent.new.budget)
    if old and old.starts and pair.old_parent is parent:
        was = Held(old.starts, parent.old)
        sides = now.rate, now.loop, was.rate, was.loop
        is_more, before = rates.exceeds(*sides) and not rates.only_adds_unreached(*sides), was.mean
    else:  # it is new, or has moved here
        before = old.visits / parent.old.passes if old else 0
        is_stage = new.role in ("steps", "outer")
        is_more = now.mean > before and not (is_stage or rates.is_unreached(now.rate, now.loop, parent.old))
    return LoopChange(pair.new.loop, "more often", before, now.mean) if is_more else None


def _feeding(worker: _Pair, pairs: list[_Pair]) -> LoopChange | None:
    """A worker's length is a matter of timing, so it counts only if some loop hands over more work."""
    if not (worker.old and worker.new and worker.new.budget.depends_on_timing):
        return None
    for feeder in pairs:
        if feeder is not worker and feeder.old and feeder.new and feeder.new.budget.handovers:
            was = Held(feeder.old.handovers or Rate(), feeder.old)
            now = Held(feeder.new.budget.handovers, feeder.new.budget)
            expected = worker.old.passes * now.loop.passes / was.loop.passes
            added = (now.mean - was.mean) * now.loop.passes
            is_this_ones = worker.new.budget.passes > expected + added / 2
            if is_this_ones and rates.exceeds(now.rate, now.loop, was.rate, was.loop):
                return LoopChange(feeder.new.loop, "fed more", was.mean, now.mean)
    return None
