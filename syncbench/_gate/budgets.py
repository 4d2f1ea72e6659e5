"""From a run to what a baseline would hold of it."""

from collections.abc import Iterable

from msgspec.structs import replace

from syncbench._diff.matching import by_identity, identity
from syncbench._gate.baseline import Baseline, Budget, RunBaseline, Step
from syncbench._record.result import Phase, Run, Site


def step_of(run: Run) -> Step:
    if run.steps > 1:
        return run.step_basis or "marked"
    return "single" if run.steps else "none"


def ranks_of(run: Run) -> int:
    return len(run.ranks) or 1


def versions_of(run: Run) -> dict[str, str]:
    """Without build tags such as "+cpu", which differ between machines."""
    versions = {**run.environment.libraries, "torch": run.environment.torch}
    return {name: version.partition("+")[0] for name, version in versions.items() if version}


def count_in(sites: Iterable[Site], *phases: Phase) -> int:
    return sum(site.phases.get(phase, 0) for site in sites for phase in phases)


def budget_of(run: Run, sites: list[Site], *, all_phases: bool) -> Budget | None:
    """What one statement's sites did. None if none of it is gated."""
    budget = Budget(**identity(sites[0])._asdict())
    if run.steps > 1:
        budget.per_step = sum(site.per_step for site in sites)
        budget.periodic = count_in(sites, "periodic") > 0
        if all_phases:
            # Whether a periodic site also fires in the first step or after the last depends on their number.
            ends = 0 if budget.periodic else count_in(sites, "first", "teardown")
            budget.once = count_in(sites, "setup") + ends
    else:
        # With no steady state to gate, anything less than the totals would let everything pass.
        exempt = count_in(sites, "setup") if run.steps and not all_phases else 0
        budget.once = sum(site.count for site in sites) - exempt
    return budget if budget.per_step or budget.periodic or budget.once else None


def updated(baseline: Baseline, runs: dict[str, Run]) -> Baseline:
    """The baseline that `runs` just meet. It keeps its settings, and the cases that did not run."""
    ran = {_case_of(name) for name in runs}
    kept = {name: run for name, run in baseline.runs.items() if _case_of(name) not in ran}
    libraries = dict(baseline.libraries) if kept else {}
    for run in runs.values():
        libraries |= versions_of(run)
    recorded = {name: _record(run, baseline) for name, run in runs.items()}
    return replace(baseline, runs=kept | recorded, libraries=libraries)


def _case_of(name: str) -> tuple[str, str]:
    """The slash stays, to tell the program from a case that is called "program"."""
    return name.rpartition("/")[:2]


def _record(run: Run, baseline: Baseline) -> RunBaseline:
    budgets = (
        budget_of(run, sites, all_phases=baseline.all_phases)
        for key, sites in sorted(by_identity(site for site in run.sites if site.allowed is None).items())
        if not any(ignore.covers(key.file) for ignore in baseline.ignore)
    )
    return RunBaseline(step=step_of(run), ranks=ranks_of(run), sites=[budget for budget in budgets if budget])
