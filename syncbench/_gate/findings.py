"""What became of each statement that syncs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from syncbench._diff.matching import Identity, Traits, groups, is_alike, traits_of
from syncbench._events import Location
from syncbench._gate.baseline import Budget, LoopBudget, Statement
from syncbench._record.rates import side_by_side
from syncbench._record.result import DataBranch, LoopRate, Site, SourceLoop

Status = Literal[
    "new",
    "higher",
    "same",
    "lower",
    "gone",
    "successor",  # it takes over from sites that fell by more
    "data",  # a value read from the device decided that it is new or higher
    "ungated",  # it is new, and does not repeat
    "unreached",  # it is new only in passes that the baseline's run lacked
    "unrecorded",  # the baseline's format could not say how often it synced
    "allowed",
    "ignored",
]
"""The first two fail the gate."""
_ONE_LOOP = frozenset([0])
"""Sites are matched loop by loop, so they may have moved to any function."""


@dataclass(frozen=True)
class LoopChange:
    """Why a site syncs more, though it does the same in each pass."""

    loop: SourceLoop
    how: Literal["longer", "more often", "fed more"]
    was: float
    """Its passes in a visit, its visits in a pass of the loop around it, or its handovers in a pass."""
    now: float


@dataclass(frozen=True)
class Upgrade:
    """How the dependency that holds a site has changed since the baseline."""

    library: str
    was: str | None
    now: str


@dataclass(eq=False)
class Finding:
    """One statement of one run, in one loop or outside all, beside its budget. The judge fills it in."""

    status: Status
    statement: Statement
    sites: list[Site]
    recorded: list[Budget] = field(default_factory=list)
    """Several, where lines were joined."""
    was: LoopRate | None = None
    now: LoopRate | None = None
    was_in: LoopBudget | None = None
    now_in: LoopBudget | None = None
    loop: SourceLoop | None = None
    loop_change: LoopChange | None = None
    upgrade: Upgrade | None = None
    branch: DataBranch | None = None
    takes_over_from: list[Statement] = field(default_factory=list)
    reason: str = ""
    """Why it is allowed or ignored."""
    is_respelled: bool = False
    """The baseline knows it by another file, function or text."""
    has_moved: bool = False
    """The baseline has it in another loop."""
    is_out_of_reach: bool = False
    """It is gone, but this run may be too short to reach it."""
    is_line_gone: bool = False

    @property
    def identity(self) -> Identity:
        return self.statement.identity

    @property
    def lines(self) -> list[Site]:
        """One site for each line and caller."""
        by_line: dict[tuple[int | None, Location | None], Site] = {(s.line, s.caller): s for s in self.sites}
        return list(by_line.values())

    def is_like(self, old: Statement) -> bool:
        return self.statement.key == old.key or (
            self.statement.stall == old.stall
            and is_alike(old.identity, _traits(old), self.identity, traits_of(self.sites))
        )


def paired_with(recorded: Sequence[Budget], seen: Sequence[tuple[Budget, list[Site]]]) -> Iterator[Finding]:
    """One for the entries of a baseline and of a run that are one sync. Its status is yet to be judged."""
    for is_stall in (False, True):
        old = {entry.identity: entry for entry in recorded if entry.stall == is_stall}
        new = {entry.identity: (entry, sites) for entry, sites in seen if entry.stall == is_stall}
        before = {key: _traits(entry) for key, entry in old.items()}
        after = {key: traits_of(sites, _ONE_LOOP) for key, (_, sites) in new.items()}
        for olds, news in groups(before, after):
            was, now = [old[key] for key in olds], [new[key][0] for key in news]
            yield Finding(
                "same",
                (now or was)[0],
                [site for key in news for site in new[key][1]],
                was,
                was=_summed(was),
                now=_summed(now),
                is_respelled=bool(olds and news) and set(olds) != set(news),
            )


def _summed(budgets: list[Budget]) -> LoopRate | None:
    rates = [budget.counts for budget in budgets]
    if len(rates) < 2:
        return rates[0] if rates else None
    # A baseline's rate leaves out when it starts if that is at once, and `first_extra` if that is `first`.
    summed = side_by_side(rates)
    summed.first, summed.earliest = min(rate.first for rate in rates), min(rate.earliest for rate in rates)
    summed.first_extra = min((rate.first_extra or rate.first for rate in rates if rate.extra), default=0)
    return summed


def _traits(entry: Statement) -> Traits:
    return Traits(kinds=frozenset(entry.kinds), loops=_ONE_LOOP)
