"""The things that a result speaks of: cases, comparisons and single runs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from syncbench._diff.diff import Diff, diff
from syncbench._record.result import Case, Result, Run, Saving, Site, TimeChange, Times


@dataclass(frozen=True)
class Subject:
    """The runs that share a name."""

    name: str
    runs: list[Run]
    case: Case | None
    time_change: TimeChange | None = None
    counts_all: bool = False
    """Its verdict is of all the syncs, as that of `fix` is, since the reader asks what is left."""

    @property
    def form(self) -> Literal["case", "comparison", "run"]:
        if self.case or len(self.runs) > 2:
            return "case"
        return "comparison" if len(self.runs) == 2 else "run"

    @cached_property
    def diff(self) -> Diff:
        return diff(self.runs[0], self.runs[-1])

    @property
    def step_times_us(self) -> list[float | None]:
        """Before and after, for the step in which they are compared."""
        times = [
            ((side.run.times or Times()).step_us, side.scale) for side in (self.diff.before, self.diff.after)
        ]
        return [us and us * scale for us, scale in times]

    @property
    def step(self) -> str:
        """What to call one step."""
        are_updates = all(run.step_basis == "update" for run in self.runs)
        return "update" if are_updates or (len(self.runs) > 1 and self.diff.by_update) else "step"


def subjects(result: Result) -> list[Subject]:
    runs: dict[str, list[Run]] = {}
    for run in result.runs:
        runs.setdefault(run.name, []).append(run)
    cases = {case.name: case for case in result.cases}
    time_change = result.time_change if len(runs) == 1 and len(result.runs) == 2 else None
    return [
        Subject(name, variants, cases.get(name), time_change, result.fix is not None)
        for name, variants in runs.items()
    ]


def side_name(run: Run) -> str:
    """A variant's name, with its revision if it has one."""
    return f"{run.variant} ({run.revision})" if run.revision and run.revision != run.variant else run.variant


def blocked_per_step_us(run: Run, blocked_us: float | None) -> float | None:
    """A total of blocked time as a mean for one step of one rank, to stand beside the time saved."""
    return None if blocked_us is None else blocked_us / max(run.steps, 1) / max(len(run.ranks), 1)


def saved_us(saving: Saving | None) -> float | None:
    return saving.per_step_us if saving else None


def by_cost(run: Run) -> list[Site]:
    """The sites, those with the most to gain first."""

    def cost(site: Site) -> tuple[float, ...]:
        return site.saving.per_step_us if site.saving else -1, site.blocked_us or 0, site.per_step, site.count

    return sorted(run.sites, key=cost, reverse=True)
