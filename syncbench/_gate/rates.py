"""How many syncs a loop's baseline allows in a run of another length.

The passes that both runs have may hold no more than they did. Further passes may go on at the highest
rate that the baseline's run leaves possible.
"""

from syncbench._gate.baseline import LoopBudget
from syncbench._record.result import LoopRate


def exceeds(now: LoopRate, new: LoopBudget, was: LoopRate, old: LoopBudget) -> bool:
    return now.total > _allowed(was, old, now, new) + 1e-9


def is_unreached(now: LoopRate, new: LoopBudget, old: LoopBudget) -> bool:
    """Whether it first happens in a pass that the baseline's run never came to."""
    return not new.depends_on_timing and (now.first > old.passes or now.earliest > old.longest_visit)


def only_adds_unreached(now: LoopRate, new: LoopBudget, was: LoopRate, old: LoopBudget) -> bool:
    """Whether all that exceeds an even rate comes in passes that the baseline's run never came to."""
    if was.extra or new.depends_on_timing:
        return False
    if not was.per_pass:
        return is_unreached(now, new, old)
    return now.per_pass <= was.per_pass and now.first_extra > old.passes


def _allowed(was: LoopRate, old: LoopBudget, now: LoopRate, new: LoopBudget) -> float:
    is_exact = not (old.depends_on_timing or new.depends_on_timing)
    if is_exact and (old.passes, old.visits) == (new.passes, new.visits):
        return was.total
    steady: float = was.per_pass * new.gated_passes
    if is_exact and new.passes > old.passes:
        steady -= was.shortfall * min(new.visits / old.visits, 1)
    if not was.extra:
        return steady
    # Something periodic may fit once more: into the run, or into each visit if their length changed.
    edges = new.visits if is_exact and old.passes * new.visits != new.passes * old.visits else 1
    if new.passes > old.passes:
        extra = was.extra + _rate_from_here_on(was, old, now, edges) * (new.passes - old.passes)
    else:
        busiest_rate = was.most_extra if was.per_pass else was.extra / max(was.last - was.first + 1, 1)
        extra = min(was.extra, busiest_rate * new.passes)
    return steady + extra + edges * was.most_extra


def _rate_from_here_on(was: LoopRate, old: LoopBudget, now: LoopRate, edges: int) -> float:
    if was.per_pass:
        return (was.extra + was.most_extra) / old.passes
    # It may have begun after a warm-up, of the run or of each visit. That excuses no earlier start.
    quiet = max(
        was.first - 1 if now.first >= was.first else 0,
        old.visits * (was.earliest - 1) if now.earliest >= was.earliest else 0,
    )
    cut_short = min(edges, old.visits)  # by a `break`
    return min(was.extra / max(old.passes - quiet - cut_short, 1), was.most_extra)
