"""Which test of data decides whether a program gets from one point of a route to another."""

from collections.abc import Sequence

from syncbench._events import Location
from syncbench._record.result import BranchRepeats, DataBranch
from syncbench._source.conditions import Condition
from syncbench._source.points import digest_of

_STARTS = ("call", "for", "while")


def between(
    conditions: Sequence[Condition], outer: Location | None, inner: Location | None
) -> DataBranch | None:
    """From a pass of the loop at `outer`, or the program's start, to the loop at `inner`, or the sync."""
    start = 0 if outer is None else _index(conditions, outer)
    end = len(conditions) if inner is None else _index(conditions, inner)
    if start is None or end is None:
        return None
    start += 1 + len(_endings(conditions, start)) if outer else 0
    return _branch(conditions[start:end])


def ending(conditions: Sequence[Condition], loop: Location) -> DataBranch | None:
    start = _index(conditions, loop)
    return None if start is None else _branch([conditions[start], *_endings(conditions, start)])


def _index(conditions: Sequence[Condition], loop: Location) -> int | None:
    starts = ((at, each.location) for at, each in enumerate(conditions) if each.kind in _STARTS)
    return next((at for at, place in starts if (place.file, place.line) == (loop.file, loop.line)), None)


def _endings(conditions: Sequence[Condition], start: int) -> Sequence[Condition]:
    later = conditions[start + 1 :]
    return later[: next((at for at, each in enumerate(later) if not each.ends_loop), len(later))]


def _branch(conditions: Sequence[Condition]) -> DataBranch | None:
    """None also if a setting could change the count and leave the read's own as it was."""
    own = [each for each in conditions if each.kind == "data" or not each.guards_read]
    data = [at for at, each in enumerate(own) if each.kind == "data"]
    if not data or any(each.kind == "schedule" for each in own):
        return None
    first, last = own[data[0]], own[data[-1]]
    repeats: BranchRepeats = "no"
    if any(each.kind in ("for", "while") for each in own[data[-1] :]):
        repeats = "loop"
    elif last.ends_loop:
        loop = next((each for each in reversed(own[: data[-1]]) if each.kind in _STARTS), last)
        repeats = "limit" if loop.kind == "for" else "no"
    return DataBranch(
        location=first.location,
        test=digest_of("".join(each.digest for each in own)),
        code=first.code,
        has_flags=any(each.has_flags for each in own),
        repeats=repeats,
    )
