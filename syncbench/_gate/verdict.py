"""Holding runs against a baseline. Each site stands alone, so no drop can pay for a rise."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from syncbench._diff.matching import Identity, by_identity, match
from syncbench._errors import ExitCode
from syncbench._gate.baseline import Baseline, Budget, Step
from syncbench._gate.budgets import budget_of, count_in, ranks_of, step_of, versions_of
from syncbench._record.result import Run, Site

Status = Literal["new", "higher", "lower", "gone", "same", "allowed", "ignored"]

_STEPS: dict[Step, str] = {
    "marked": "steps marked by syncbench.step()",
    "update": "optimizer updates",
    "module": "module calls as steps",
    "single": "a single step",
    "none": "no steps",
}


@dataclass(frozen=True)
class Finding:
    """One statement of one run, beside its budget."""

    status: Status
    identity: Identity
    sites: list[Site]
    was: Budget | None = None
    now: Budget | None = None
    remark: str = ""

    @property
    def lines(self) -> list[Site]:
        """One site for each line and caller, without those whose syncs are not gated."""
        is_loop_only = self.now is not None and not self.now.once
        gated = (s for s in self.sites if not is_loop_only or s.per_step or "periodic" in s.phases)
        return list({(site.line, site.caller): site for site in gated}.values())


@dataclass
class RunVerdict:
    name: str
    run: Run
    findings: list[Finding] = field(default_factory=list)
    mismatch: str | None = None
    """Why its counts cannot be held against the baseline's."""

    def having(self, *statuses: Status) -> list[Finding]:
        return [finding for finding in self.findings if finding.status in statuses]

    @property
    def is_sound(self) -> bool:
        """Whether the run is fit to be a baseline."""
        return self.run.used_device and self.run.checks_hold and not self.run.partial

    @property
    def passed(self) -> bool:
        return self.is_sound and not self.mismatch and not self.having("new", "higher")


@dataclass(frozen=True)
class Verdict:
    runs: list[RunVerdict]
    unchecked: list[str]
    """The baseline's runs that did not run."""
    unlisted: list[str]
    """The runs that the baseline lacks. All their sites are new."""

    def having(self, *statuses: Status) -> list[Finding]:
        return [finding for run in self.runs for finding in run.having(*statuses)]

    @property
    def is_sound(self) -> bool:
        return all(run.is_sound for run in self.runs)

    @property
    def exit_code(self) -> ExitCode:
        if any(verdict.run.partial for verdict in self.runs):
            return ExitCode.PROGRAM_FAILED
        return ExitCode.FINE if all(run.passed for run in self.runs) else ExitCode.CHECK_FAILED


def judge(baseline: Baseline, runs: dict[str, Run]) -> Verdict:
    return Verdict(
        runs=[_judge_run(baseline, name, run) for name, run in runs.items()],
        unchecked=sorted(baseline.runs.keys() - runs.keys()),
        unlisted=sorted(runs.keys() - baseline.runs.keys()),
    )


def _judge_run(baseline: Baseline, name: str, run: Run) -> RunVerdict:
    if run.partial or not run.used_device:  # its sites would look fixed
        return RunVerdict(name, run)
    recorded = baseline.runs.get(name)
    if recorded and recorded.step != step_of(run):
        was, now = _STEPS[recorded.step], _STEPS[step_of(run)]
        return RunVerdict(name, run, mismatch=f"the baseline's run had {was}, and this one has {now}")
    if recorded and recorded.ranks != ranks_of(run):
        counts = f"{recorded.ranks} in the baseline, and {ranks_of(run)} here"
        return RunVerdict(name, run, mismatch=f"counts are summed over ranks, of which there are {counts}")
    budgets = {budget.identity: budget for budget in recorded.sites} if recorded else {}
    return RunVerdict(name, run, [*_gated(baseline, budgets, run), *_allowed(run)])


def _gated(baseline: Baseline, budgets: dict[Identity, Budget], run: Run) -> Iterator[Finding]:
    seen = by_identity(site for site in run.sites if site.allowed is None)
    origins = {new: old for old, new in match(budgets, seen).items() if old.file != new.file}
    for key in sorted(budgets.keys() | seen.keys()):
        sites, was = seen.get(key, []), budgets.get(key)
        now = budget_of(run, sites, all_phases=baseline.all_phases) if sites else None
        if ignore := next((ignore for ignore in baseline.ignore if ignore.covers(key.file)), None):
            if now:
                yield Finding("ignored", key, sites, was, now, ignore.reason)
        elif was and now and _exceeds(now, was, run, sites):
            yield Finding("higher", key, sites, was, now, _upgrade(baseline, run, key.file))
        elif was and now:
            yield Finding("same" if now == was else "lower", key, sites, was, now)
        elif now:
            moved = f"the same statement was in {origins[key].file}" if key in origins else ""
            yield Finding("new", key, sites, None, now, _upgrade(baseline, run, key.file) or moved)
        elif was:
            remark = "" if was.per_step or was.once else "this run may only be too short to reach it"
            yield Finding("gone", key, sites, was, None, remark)


def _exceeds(now: Budget, was: Budget, run: Run, sites: list[Site]) -> bool:
    if now.per_step > was.per_step or now.once > was.once:
        return True
    if was.periodic or not now.periodic:
        return False
    # Logging every tenth step in place of every step is a fix. Rare bursts that outweigh the gain are not.
    return now.per_step == was.per_step or count_in(sites, "steady", "periodic") > was.per_step * run.steps


def _allowed(run: Run) -> Iterator[Finding]:
    for reason in sorted({site.allowed for site in run.sites if site.allowed is not None}):
        for key, sites in sorted(by_identity(site for site in run.sites if site.allowed == reason).items()):
            yield Finding("allowed", key, sites, None, budget_of(run, sites, all_phases=True), reason)


def _upgrade(baseline: Baseline, run: Run, file: str) -> str:
    """How the dependency that holds `file` has changed since the baseline, if it has."""
    library = file.partition("/")[0].removesuffix(".py")
    was, now = baseline.libraries.get(library), versions_of(run).get(library)
    if not now or was == now or not baseline.runs:
        return ""
    if not was:
        return f"in a new or upgraded dependency: {library} {now}, which the baseline does not list"
    return f"in an upgraded dependency: {library} {was} in the baseline, {now} now"
