"""Which sites matter most."""

from syncbench._record.result import Run, Site
from syncbench._render.subjects import by_cost
from syncbench._render.view import frames, loops


def has_loop(run: Run) -> bool:
    """Otherwise all of it counts as set-up, and nothing may be folded away for being so."""
    return run.source != "trace" and (run.steps > 1 or bool(run.loops))


def ranked(run: Run) -> list[Site]:
    """Those of the loop that leads the report, then all that recur, each by the time to be gained."""
    if not has_loop(run):
        return by_cost(run)
    leading = loops.leading(run)

    def rank(site: Site) -> tuple[bool, ...]:
        leads = leading and any(pace.loop == leading.id for pace in site.paces)
        return frames.is_routine(site), not leads, not frames.recurs(site), bool(site.allowed)

    return sorted(by_cost(run), key=rank)
