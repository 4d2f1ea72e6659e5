"""The call paths that matter, of all that reach a site."""

from collections import Counter
from collections.abc import Iterable

from syncbench._events import Location
from syncbench._record.result import CallPath

_MOST_PATHS = 5


def commonest(counts: Iterable[tuple[tuple[Location, ...], int]]) -> tuple[list[Location], list[CallPath]]:
    """A site's `stack` and `paths`, from the syncs of each of its stacks."""
    by_stack: Counter[tuple[Location, ...]] = Counter()
    for stack, count in counts:
        by_stack[stack] += count
    paths = [CallPath(stack=list(stack), count=count) for stack, count in by_stack.most_common(_MOST_PATHS)]
    return paths[0].stack, paths if len(paths) > 1 else []
