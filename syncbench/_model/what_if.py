"""What removing syncs would save, and where their wait would go instead."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from syncbench._events import SiteKey
from syncbench._model.program import Program
from syncbench._model.replay import Replay, replay
from syncbench._record.result import Saving

FULL_QUEUE = "a full launch queue"
PAGEABLE_COPY = "a copy from pageable memory"
COLLECTIVES_DOUBT = "it rests on the lengths of NCCL kernels, which include the wait for other ranks"

MOST_REPLAYED_CALLS = 3_000_000
"""The effort to spend on the single sites of one run: a second or two."""
_FEWEST_SITES = 5
_NOISE_US = 20
"""A few launches. Smaller differences tell only of the model's constants."""


@dataclass(frozen=True)
class Stretch:
    """The part of a program that counts: from call `first` to the end. The calls before it warm up."""

    first: int
    steps: int

    def step_us(self, times: Replay) -> float:
        return (times.finish_us() - times.finish_us(self.first)) / self.steps


class WhatIf:
    """Answers questions about one program by replaying it with and without some of its syncs."""

    def __init__(self, program: Program[Any], stretch: Stretch) -> None:
        self._program, self._stretch = program, stretch
        self.baseline = replay(program)
        self._step_us = stretch.step_us(self.baseline)
        self._syncs: defaultdict[SiteKey, list[int]] = defaultdict(list)
        for index, call in enumerate(program.calls):
            if call.sync:
                self._syncs[call.sync.key].append(index)
        has_collectives = any(call.work and call.work.is_collective for call in program.calls)
        self._alone = replay(program, instant_collectives=True) if has_collectives else None

    @property
    def sites(self) -> list[SiteKey]:
        """The one that blocks longest comes first."""
        return sorted(self._syncs, key=lambda site: -sum(self.waits_us(site)))

    def affordable_sites(self, effort: int = MOST_REPLAYED_CALLS) -> list[SiteKey]:
        """The first of `sites`: as many as can be tried by replaying `effort` calls."""
        effort_per_site = len(self._program.calls) * (2 if self._alone else 1)
        return self.sites[: max(effort // effort_per_site, _FEWEST_SITES)]

    def waits_us(self, site: SiteKey) -> list[float]:
        """How long each of a site's syncs blocks."""
        return [self.baseline.blocked_us[index] for index in self._counted(self._syncs.get(site, ()))]

    def without(self, sites: Iterable[SiteKey]) -> Saving:
        removed = {index for site in sites for index in self._syncs[site]}
        if not removed:
            return Saving(per_step_us=0.0)
        changed = replay(self._program, removed)
        saved_us = max(self._step_us - self._stretch.step_us(changed), 0.0)
        next_wait = self._heir(removed, changed)
        others = (call.label for call in self._program.calls if not call.sync)  # such as cudaFree
        return Saving(
            per_step_us=round(saved_us, 3),
            moves_to=next_wait,
            moves_to_site=None
            if next_wait is None
            else next_wait not in {FULL_QUEUE, PAGEABLE_COPY, *others},
            doubt=COLLECTIVES_DOUBT if self._rests_on_collectives(removed, saved_us) else None,
        )

    def _heir(self, removed: Collection[int], changed: Replay) -> str | None:
        """Where the host would block instead, if most of the wait comes back."""
        before, inherited = self.baseline, Counter[str]()
        own = {self._program.calls[index].label for index in removed}
        for index in self._counted(changed.blocked_us):
            call = self._program.calls[index]
            if call.label:
                # One line may hold several sites, and "moves to itself" would tell the reader nothing.
                name = f"{call.label} ({call.sync.kind})" if call.sync and call.label in own else call.label
                inherited[name] += round(changed.blocked_us[index] - before.blocked_us[index])
        for index in self._counted(changed.held_us.keys() - changed.blocked_us.keys()):
            was_us = 0 if index in removed else before.held_us[index]
            inherited[PAGEABLE_COPY] += round(changed.held_us[index] - was_us)
        inherited[FULL_QUEUE] = round(self._stalled_us(changed) - self._stalled_us(before))
        if inherited.total() < max(self._blocked_us(before, removed) / 2, _NOISE_US):
            return None
        return max(sorted(inherited), key=inherited.__getitem__)

    def _rests_on_collectives(self, removed: Collection[int], saved_us: float) -> bool:
        """Whether the wait or the gain would be another one if the other ranks were never late."""
        if self._alone is None:
            return False
        if _differ(self._blocked_us(self.baseline, removed), self._blocked_us(self._alone, removed)):
            return True
        changed = replay(self._program, removed, instant_collectives=True)
        return _differ(saved_us, self._stretch.step_us(self._alone) - self._stretch.step_us(changed))

    def _blocked_us(self, times: Replay, syncs: Iterable[int]) -> float:
        return sum(times.blocked_us[index] for index in self._counted(syncs))

    def _stalled_us(self, times: Replay) -> float:
        return sum(times.stalled_us[index] for index in self._counted(times.stalled_us))

    def _counted(self, indexes: Iterable[int]) -> list[int]:
        return [index for index in indexes if index >= self._stretch.first]


def left_out_note(tried: int, sites: int) -> str:
    return (
        f"Time saved was estimated for the {tried} sites that block longest. "
        f"The other {sites - tried} count only in the estimate for all sites together."
    )


def _differ(one_us: float, other_us: float) -> bool:
    return abs(one_us - other_us) > max(0.1 * one_us, _NOISE_US)
