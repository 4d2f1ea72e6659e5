"""What became of each statement that syncs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from syncbench._diff.matching import Identity, Traits, groups, is_alike, traits_of
from syncbench._gate.baseline import Budget, LoopBudget, Rate, Statement
from syncbench._record.result import Site, SourceLoop

Status = Literal["new", "higher", "lower", "gone", "same", "allowed", "ignored", "ungated", "unreached"]
"""The last two are new but pass: it is in no loop, or only in passes that the baseline's run lacked."""
_ONE_LOOP = frozenset([0])
"""Sites are matched loop by loop, so they may have moved to any function."""
_Entry = TypeVar("_Entry", bound=Statement)


@dataclass(frozen=True)
class Held:
    """A rate, with the loop that it is a rate of."""

    rate: Rate
    loop: LoopBudget

    @property
    def mean(self) -> float:
        return self.rate.total(self.loop) / max(self.loop.gated_passes, 1)

    @property
    def most(self) -> int:
        return self.rate.per_pass + self.rate.most_extra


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


@dataclass(frozen=True)
class Finding:
    """One statement of one run, in one loop or outside all, beside its budget."""

    status: Status
    statement: Statement
    sites: list[Site]
    was: Budget | Held | None = None
    now: Budget | Held | None = None
    loop: SourceLoop | None = None
    loop_change: LoopChange | None = None
    upgrade: Upgrade | None = None
    reason: str = ""
    """Why it is allowed or ignored."""
    is_respelled: bool = False
    """The baseline knows it by another file, function or text."""
    has_moved: bool = False
    """The baseline has it in another loop."""

    @property
    def identity(self) -> Identity:
        return self.statement.identity

    @property
    def lines(self) -> list[Site]:
        """One site for each line and caller, without those whose syncs are not gated."""
        is_steps_only = isinstance(self.now, Budget) and not self.now.once and self.status != "ungated"
        gated = [s for s in self.sites if not is_steps_only or s.per_step or "periodic" in s.phases]
        return list({(site.line, site.caller): site for site in gated or self.sites}.values())

    def is_like(self, gone: "Finding") -> bool:
        return self.statement.stall == gone.statement.stall and is_alike(
            gone.identity, _traits(gone.statement), self.identity, traits_of(self.sites)
        )


@dataclass(frozen=True)
class Match(Generic[_Entry]):
    """Entries of a baseline and of a run that are one sync. Several, where a line was split or joined."""

    was: list[_Entry]
    now: list[_Entry]
    sites: list[Site]

    def finding(
        self,
        status: Status,
        was: Budget | Held | None,
        now: Budget | Held | None,
        loop: SourceLoop | None = None,
    ) -> Finding:
        old, new = ({entry.identity for entry in side} for side in (self.was, self.now))
        is_respelled = bool(old and new) and old != new
        return Finding(
            status, (self.now or self.was)[0], self.sites, was, now, loop, is_respelled=is_respelled
        )


def paired_with(
    recorded: Sequence[_Entry], seen: Sequence[tuple[_Entry, list[Site]]]
) -> Iterator[Match[_Entry]]:
    for is_stall in (False, True):
        old = {entry.identity: entry for entry in recorded if entry.stall == is_stall}
        new = {entry.identity: (entry, sites) for entry, sites in seen if entry.stall == is_stall}
        before = {key: _traits(entry) for key, entry in old.items()}
        after = {key: traits_of(sites, _ONE_LOOP) for key, (_, sites) in new.items()}
        for olds, news in groups(before, after):
            sites = [site for key in news for site in new[key][1]]
            yield Match([old[key] for key in olds], [new[key][0] for key in news], sites)


def _traits(entry: Statement) -> Traits:
    return Traits(kinds=frozenset(entry.kinds), loops=_ONE_LOOP)
