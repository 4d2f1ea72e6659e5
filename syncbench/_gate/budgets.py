"""From a run to what a baseline would hold of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import asdict, replace

from syncbench._diff.matching import Identity, by_identity, identity
from syncbench._gate.baseline import (
    FORMAT,
    Baseline,
    Budget,
    LoopBudget,
    Rate,
    RunBaseline,
    SiteRate,
    Statement,
    StepKind,
)
from syncbench._record.rates import count_in, side_by_side, with_steps_as_loop
from syncbench._record.result import LoopRate, Run, Site, SourceLoop

_AT_WORK = ("steps", "outer", "model")


@dataclass(frozen=True)
class SeenLoop:
    loop: SourceLoop
    budget: LoopBudget
    sites: dict[tuple[Identity, bool], list[Site]]
    """By the `key` of each of the budget's sites."""


def step_of(run: Run) -> StepKind:
    if run.steps > 1:
        return run.step_basis or "marked"
    return "single" if run.steps else "none"


def ranks_of(run: Run) -> int:
    return len(run.ranks) or 1


def versions_of(run: Run) -> dict[str, str]:
    """Without build tags such as "+cpu", which differ between machines."""
    versions = {**run.environment.libraries, "torch": run.environment.torch}
    return {name: version.partition("+")[0] for name, version in versions.items() if version}


def gated_part(run: Run, baseline: Baseline) -> Run:
    """The run without what is allowed or ignored. Its steps are a loop, if no other loop holds them."""

    def gated(sites: list[Site]) -> list[Site]:
        return [site for site in sites if site.allowed is None and not baseline.ignoring(identity(site).file)]

    return with_steps_as_loop(replace(run, sites=gated(run.sites), stalls=gated(run.stalls)))


def statements(run: Run) -> Iterator[tuple[Statement, list[Site]]]:
    """The run's sites, then its stalls, by statement."""
    for is_stall, all_sites in ((False, run.sites), (True, run.stalls)):
        for key, sites in sorted(by_identity(all_sites).items()):
            kinds = sorted({site.kind for site in sites})
            yield Statement(**key._asdict(), kinds=kinds, stall=is_stall), sites


def budget_of(run: Run, statement: Statement, sites: list[Site], *, all_phases: bool) -> Budget | None:
    """What one statement's sites did, by step. None if none of it is gated."""
    budget = Budget(**asdict(statement))
    if run.steps > 1:
        budget.per_step = sum(site.per_step for site in sites)
        budget.periodic = count_in(sites, "periodic") > 0
        if all_phases:
            # Whether a periodic site also fires in the first step or after the last depends on their number.
            ends = 0 if budget.periodic else count_in(sites, "first", "teardown")
            budget.once = count_in(sites, "setup") + ends
    else:
        budget.once = _without_steady_state(run, sites, all_phases=all_phases)
    return budget if budget.per_step or budget.periodic or budget.once else None


def _without_steady_state(run: Run, sites: list[Site], *, all_phases: bool) -> int:
    """With no steady state to gate, anything less than the totals would let everything pass."""
    exempt = count_in(sites, "setup") if run.steps and not all_phases else 0
    return sum(site.count for site in sites) - exempt


def one_offs(run: Run, *, all_phases: bool) -> list[tuple[Budget, list[Site]]]:
    """The statements that sync outside the loops. One that is not gated there is listed if no loop has it."""
    found = []
    for statement, sites in statements(run):
        paces = [pace for site in sites for pace in site.paces]
        once = sum(site.count for site in sites) - sum(pace.count for pace in paces)
        once += sum(max(pace.warm_up - pace.per_pass - pace.most_extra, 0) for pace in paces)
        if not all_phases:
            once = min(once, _without_steady_state(run, sites, all_phases=False)) if run.steps < 2 else 0
        if once or not any(pace.count > pace.warm_up for pace in paces):
            found.append((Budget(**asdict(statement), once=once), sites))
    return found


def seen_loops(run: Run) -> list[SeenLoop]:
    """Those that run the model are kept even with no sync, so that one that gains a sync is known."""
    seen = [SeenLoop(loop, _loop_budget(loop), {}) for loop in run.loops]
    by_id = {each.loop.id: each for each in seen}
    for statement, sites in statements(run):
        for id in {pace.loop for site in sites for pace in site.paces if pace.count > pace.warm_up}:
            own = [(site, pace) for site in sites for pace in site.paces if pace.loop == id]
            rate = _rate(side_by_side([pace for _, pace in own]), by_id[id].budget)
            by_id[id].budget.sites.append(SiteRate(**asdict(statement), rate=rate))
            by_id[id].sites[statement.key] = [site for site, pace in own if pace.count > pace.warm_up]
    parents = {loop.parent for loop in run.loops}
    kept = [s for s in seen if s.sites or s.loop.id in parents or s.loop.handovers or s.loop.role in _AT_WORK]
    numbers = {each.loop.id: number for number, each in enumerate(kept)}
    for each in kept:
        if handovers := each.loop.handovers:
            each.budget.handovers = _rate(handovers, each.budget)
        if starts := each.loop.starts:
            each.budget.inside = numbers[starts.loop]
            each.budget.starts = _rate(starts, by_id[starts.loop].budget)
    return kept


def _loop_budget(loop: SourceLoop) -> LoopBudget:
    return LoopBudget(
        file=loop.location.file,
        function=loop.location.function,
        statement=loop.location.statement,
        role=loop.role,
        passes=loop.passes,
        visits=loop.visits,
        longest=loop.longest if loop.longest * loop.visits != loop.passes else 0,
        gates_first_pass=not loop.has_warm_up,
        bound=loop.is_bound,
        depends_on_timing=loop.depends_on_timing,
    )


def _rate(pace: LoopRate, loop: LoopBudget) -> Rate:
    fewer = pace.per_pass * loop.gated_passes + pace.extra - (pace.count - pace.warm_up)
    # Processes whose steps are of different kinds can add up to more than the run's steps hold.
    extra, fewer = pace.extra + max(-fewer, 0), max(fewer, 0)
    rate = Rate(per_pass=pace.per_pass, extra=extra, most_extra=pace.most_extra, fewer=fewer)
    if pace.per_pass:
        rate.first_extra = pace.first_extra
    if pace.per_pass and pace.first <= 2:  # it starts at once, so there is no more to say
        return rate
    return replace(rate, first=pace.first, earliest=pace.earliest, last=pace.last)


def summed(sites: Sequence[SiteRate]) -> Rate:
    rates = [site.rate for site in sites]
    return Rate(
        per_pass=sum(rate.per_pass for rate in rates),
        extra=sum(rate.extra for rate in rates),
        most_extra=sum(rate.most_extra for rate in rates),
        fewer=sum(rate.fewer for rate in rates),
        first=min(rate.first for rate in rates),
        earliest=min(rate.earliest for rate in rates),
        last=max(rate.last for rate in rates),
        first_extra=min((rate.first_extra or rate.first for rate in rates if rate.extra), default=0),
    )


def updated(baseline: Baseline, runs: dict[str, Run]) -> Baseline:
    """The baseline that `runs` just meet. It keeps its settings, and the cases that did not run."""
    ran = {_case_of(name) for name in runs}
    kept = {name: run for name, run in baseline.runs.items() if _case_of(name) not in ran}
    libraries = dict(baseline.libraries) if kept else {}
    for run in runs.values():
        libraries |= versions_of(run)
    recorded = {name: _record(gated_part(run, baseline), baseline) for name, run in runs.items()}
    return replace(baseline, syncbench_baseline=FORMAT, runs=kept | recorded, libraries=libraries)


def _case_of(name: str) -> tuple[str, str]:
    """The slash stays, to tell the program from a case that is called "program"."""
    return name.rpartition("/")[:2]


def _record(run: Run, baseline: Baseline) -> RunBaseline:
    return RunBaseline(
        step=step_of(run),
        ranks=ranks_of(run),
        parameters=run.parameter_count,
        loops=[each.budget for each in seen_loops(run)],
        sites=[budget for budget, _ in one_offs(run, all_phases=baseline.all_phases)],
    )
