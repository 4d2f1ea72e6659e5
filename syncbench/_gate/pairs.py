"""Each loop of a run beside the same loop of its baseline."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from syncbench._diff.loops import LoopTraits, match_loops
from syncbench._gate.baseline import LoopBudget
from syncbench._gate.budgets import SeenLoop
from syncbench._gate.findings import Finding


@dataclass(eq=False)
class Pair:
    """A loop on both sides, or on one. The whole run is the pair with no parent."""

    old: LoopBudget | None
    new: SeenLoop | None
    old_parent: "Pair | None" = None
    new_parent: "Pair | None" = None
    findings: list[Finding] = field(default_factory=list)

    @property
    def is_whole_run(self) -> bool:
        return not (self.old_parent or self.new_parent)

    def outwards(self, *, now: bool) -> Iterator["Pair"]:
        """Itself, and then the loops around it in the run or in the baseline."""
        pair: Pair | None = self
        while pair:
            yield pair
            pair = pair.new_parent if now else pair.old_parent

    def in_a_pass(self, finding: Finding) -> tuple[float, float]:
        """How often a site of this loop, or of one inside it, synced in a pass of this one, and does now."""
        assert self.old
        assert self.new
        was = finding.was.mean * finding.was_in.passes if finding.was and finding.was_in else 0
        now = finding.now.mean * finding.now_in.passes if finding.now and finding.now_in else 0
        return was / self.old.passes, now / self.new.budget.passes


def paired(whole: Pair, olds: list[LoopBudget], news: list[SeenLoop]) -> list[Pair]:
    """The loops, and then `whole`."""
    partners = match_loops([*map(_traits, olds)], [_traits(new.budget) for new in news])
    of_new = [Pair(olds[partners[at]] if at in partners else None, new) for at, new in enumerate(news)]
    of_old = {old: of_new[new] for new, old in partners.items()}
    gone = {index: Pair(old, None) for index, old in enumerate(olds) if index not in of_old}
    of_old |= gone
    pairs = [*of_new, *gone.values()]
    for pair in pairs:
        if pair.old:
            pair.old_parent = whole if pair.old.inside is None else of_old[pair.old.inside]
        if pair.new:
            inside = pair.new.budget.inside
            pair.new_parent = whole if inside is None else of_new[inside]
    return [*pairs, whole]


def _traits(loop: LoopBudget) -> LoopTraits:
    syncs = tuple(site.statement for site in loop.sites)
    return LoopTraits(loop.file, loop.function, loop.statement, loop.role, syncs)
