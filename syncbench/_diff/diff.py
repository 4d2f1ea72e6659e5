"""What happened to each site between two runs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from syncbench._diff import loops
from syncbench._diff.matching import Identity, Traits, by_identity, groups, identity, match, traits_of
from syncbench._record.result import Run, Site, SourceLoop, total_blocked_us

__all__ = ["Change", "Diff", "Identity", "Tally", "diff", "has_steps", "identity", "match", "per_step"]

Status = Literal["removed", "added", "changed", "same"]
Outcome = Literal["fewer", "more", "moved", "no change"]
LoopPair = tuple[SourceLoop | None, SourceLoop | None]
STATUSES: tuple[Status, ...] = ("removed", "added", "changed", "same")


def has_steps(run: Run) -> bool:
    """A trace that marks no steps counts as one, but no figure per step should be made of that."""
    return run.steps > 0 and (run.source, run.steps, run.step_basis) != ("trace", 1, None)


def per_step(run: Run, sites: Iterable[Site]) -> float | None:
    """The syncs of `sites` in a typical step, or in a mean one where the run records no phases."""
    if not has_steps(run):
        return None
    return sum(site.per_step if site.phases else site.count / run.steps for site in sites)


@dataclass(frozen=True)
class Tally:
    """Some sites of one run, added up."""

    run: Run
    sites: tuple[Site, ...]
    scale: float = 1
    """The run's steps in one of the steps that are compared."""

    @property
    def count(self) -> int:
        return sum(site.count for site in self.sites)

    @property
    def per_step(self) -> float | None:
        syncs = per_step(self.run, self.sites)
        return None if syncs is None else syncs * self.scale

    @property
    def blocked_us(self) -> float | None:
        return total_blocked_us(self.sites)


@dataclass(frozen=True)
class Change:
    """One statement on both sides. It has a site for each kind of wait and for each caller."""

    status: Status
    before: Tally
    after: Tally

    @property
    def site(self) -> Site:
        """The busiest of its sites, where it is now or else where it was."""
        return max(self.after.sites or self.before.sites, key=lambda site: site.count)


@dataclass(frozen=True)
class Diff:
    """Two runs side by side, site by site and loop by loop. `diff` makes it, and nothing changes it."""

    before: Tally
    after: Tally
    changes: list[Change]
    """Each site of either run is in exactly one. Sorted by status, then by size."""
    by_step: bool
    """The totals cannot be compared, so statuses and the outcome rest on the figures per step."""
    by_update: bool
    """The sides accumulate differently, so a step is an update whatever else ends their steps."""
    warnings: list[str]
    loops: list[LoopPair]
    """Each loop of either run is in exactly one. Those of `after` come first, in source order."""

    def size(self, tally: Tally) -> float:
        """The figure that is compared."""
        return _size(tally, self.by_step)

    def having(self, *statuses: Status) -> list[Change]:
        return [change for change in self.changes if change.status in statuses]

    @property
    def shrunk(self) -> list[Change]:
        return [c for c in self.changes if _direction(self.size(c.before), self.size(c.after)) < 0]

    @property
    def grown(self) -> list[Change]:
        return [c for c in self.changes if _direction(self.size(c.before), self.size(c.after)) > 0]

    @property
    def outcome(self) -> Outcome:
        if direction := _direction(self.size(self.before), self.size(self.after)):
            return "more" if direction > 0 else "fewer"
        return "moved" if self.grown else "no change"

    @property
    def successor(self) -> Change | None:
        """The site that took over most of the time that the removed syncs were blocked, if one did."""
        if self.before.blocked_us is None or self.after.blocked_us is None:
            return None

        def blocked_us(tally: Tally) -> float:
            return (tally.blocked_us or 0) / (tally.run.steps / tally.scale if self.by_step else 1)

        def growth_us(change: Change) -> float:
            return blocked_us(change.after) - blocked_us(change.before)

        freed_us = -sum(growth_us(change) for change in self.shrunk)
        successor = max(self.changes, key=growth_us, default=None)
        # Removing a slight wait frees less than the noise in the others.
        mattered = freed_us > 0.1 * blocked_us(self.before)
        return successor if successor and mattered and growth_us(successor) > freed_us / 2 else None


def diff(before: Run, after: Run) -> Diff:
    have_steps = has_steps(before) and has_steps(after)
    by_update = have_steps and _accumulate_differently(before, after)
    by_step = by_update or (have_steps and before.steps != after.steps)

    def tally(run: Run, sites: list[Site]) -> Tally:
        return Tally(run, tuple(sites), run.steps / run.training.updates if by_update and run.training else 1)

    loop_pairs = _paired_loops(before, after)
    pairs = _paired_sites(before, after, loop_pairs)
    changes = [_change(tally(before, was), tally(after, now), by_step) for was, now in pairs]
    changes.sort(key=lambda c: (STATUSES.index(c.status), -max(c.before.count, c.after.count)))
    return Diff(
        before=tally(before, before.sites),
        after=tally(after, after.sites),
        changes=changes,
        by_step=by_step,
        by_update=by_update,
        warnings=_warnings(before, after, by_step),
        loops=loop_pairs,
    )


def _paired_loops(before: Run, after: Run) -> list[LoopPair]:
    olds, news = ([loops.traits_of(run, loop) for loop in run.loops] for run in (before, after))
    partners = loops.match_loops(olds, news)
    return [
        *(
            (before.loops[partners[new]] if new in partners else None, loop)
            for new, loop in enumerate(after.loops)
        ),
        *((loop, None) for old, loop in enumerate(before.loops) if old not in partners.values()),
    ]


def _paired_sites(before: Run, after: Run, loop_pairs: list[LoopPair]) -> list[tuple[list[Site], list[Site]]]:
    def traits(
        side: dict[Identity, list[Site]], run_loops: list[SourceLoop | None]
    ) -> dict[Identity, Traits]:
        numbers = {loop.id: number for number, loop in enumerate(run_loops) if loop}
        return {
            key: traits_of(sites, (numbers.get(pace.loop, -1) for site in sites for pace in site.paces))
            for key, sites in side.items()
        }

    old, new = by_identity(before.sites), by_identity(after.sites)
    was, now = traits(old, [pair[0] for pair in loop_pairs]), traits(new, [pair[1] for pair in loop_pairs])
    return [
        ([site for key in olds for site in old[key]], [site for key in news for site in new[key]])
        for olds, news in groups(was, now)
    ]


def _change(before: Tally, after: Tally, by_step: bool) -> Change:
    if not after.sites:
        return Change("removed", before, after)
    if not before.sites:
        return Change("added", before, after)
    changed = _direction(_size(before, by_step), _size(after, by_step))
    return Change("changed" if changed else "same", before, after)


def _size(tally: Tally, by_step: bool) -> float:
    return (tally.per_step or 0) if by_step else tally.count


def _direction(before: float, after: float) -> int:
    if math.isclose(before, after, rel_tol=1e-12):  # means per step are sums of fractions
        return 0
    return 1 if after > before else -1


def _accumulation(run: Run) -> float | None:
    """Micro-batches per update."""
    if run.training is None or not run.training.updates:
        return None
    return (run.training.micro_batches - run.training.leftover_micro_batches) / run.training.updates


def _accumulate_differently(before: Run, after: Run) -> bool:
    factors = _accumulation(before), _accumulation(after)
    return all(factors) and factors[0] != factors[1]


def _warnings(before: Run, after: Run, by_step: bool) -> list[str]:
    compared = {
        "backend": (before.source, after.source),
        "torch version": (before.environment.torch, after.environment.torch),
        "GPU": (before.environment.gpu, after.environment.gpu) if before.source == after.source else ("", ""),
        "number of ranks": (len(before.ranks) or 1, len(after.ranks) or 1),
    }
    warnings = [
        f"The two sides differ in {what}: {old} before, {new} after. That alone can change the figures."
        for what, (old, new) in compared.items()
        if old and new and old != new
    ]
    if before.steps != after.steps:
        remedy = "They are compared per step, not by their totals." if by_step else "Compare with care."
        warnings.append(
            f"The two sides differ in number of steps: {before.steps} before, {after.steps} after. {remedy}"
        )
    if _accumulate_differently(before, after):
        warnings.append(
            f"The two sides accumulate differently: {_accumulation(before):.3g} micro-batches per update "
            f"before, {_accumulation(after):.3g} after. They are compared per update."
        )
    return warnings
