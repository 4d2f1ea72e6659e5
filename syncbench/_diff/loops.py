"""Which loop of one run is which loop of another."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from syncbench._diff.statements import Tokens, outline
from syncbench._record.result import LoopRole, Run, SourceLoop


class LoopTraits(NamedTuple):
    """What a loop is known by across runs."""

    file: str
    function: str
    statement: str
    role: LoopRole
    syncs: tuple[str, ...]
    """The statements that sync in it."""


def _header(loop: LoopTraits, *, with_names: bool = True) -> Tokens:
    return outline(loop.statement, with_names=with_names)


def _work(loop: LoopTraits) -> Hashable:
    """A plain loop is known only while it syncs, so there may be others like it that are not listed."""
    return _header(loop, with_names=False) if loop.role == "plain" else loop.role


_KEYS: tuple[Callable[[LoopTraits], Hashable], ...] = (
    lambda loop: (loop.file, loop.function, _header(loop), loop.role),
    lambda loop: (loop.function, _header(loop), loop.role),
    lambda loop: (loop.function, _header(loop, with_names=False), loop.role),
    lambda loop: (_header(loop, with_names=False), loop.role),
    lambda loop: (loop.function, _work(loop)),
    _work,
    lambda loop: (loop.function, _header(loop)),
)
"""From the strictest to the most lenient."""


def traits_of(run: Run, loop: SourceLoop) -> LoopTraits:
    at = loop.location
    syncs = tuple(site.statement for site, _ in run.sites_in(loop))
    return LoopTraits(at.file, at.function, at.statement, loop.role, syncs)


def match_loops(before: Sequence[LoopTraits], after: Sequence[LoopTraits]) -> dict[int, int]:
    """Pair loops one to one, from an index of `after` to one of `before`. Both are in source order.

    Loops that look alike pair off in order. Only if their number changed do their syncs decide, since
    a sync that moves to another loop must not take its old loop's name along.
    """
    partners: dict[int, int] = {}
    for needs_equal_numbers in (True, False):
        for key in _KEYS:
            groups: defaultdict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
            for index in sorted(set(range(len(before))) - set(partners.values())):
                groups[key(before[index])][0].append(index)
            for index in sorted(set(range(len(after))) - partners.keys()):
                groups[key(after[index])][1].append(index)
            for olds, news in groups.values():
                if len(olds) == len(news):
                    partners.update(zip(news, olds, strict=True))
                elif not needs_equal_numbers:
                    partners |= _closest({i: before[i] for i in olds}, {i: after[i] for i in news})
    return partners


def _closest(olds: dict[int, LoopTraits], news: dict[int, LoopTraits]) -> dict[int, int]:
    def syncs(loop: LoopTraits) -> set[Tokens]:
        return {outline(statement, with_names=False) for statement in loop.syncs}

    def distance(pair: tuple[int, int]) -> tuple[int, bool]:
        was, now = olds[pair[0]], news[pair[1]]
        return len(syncs(was) ^ syncs(now)), was.statement != now.statement

    partners: dict[int, int] = {}
    for old, new in sorted(((old, new) for old in olds for new in news), key=distance):
        if new not in partners and old not in partners.values():
            partners[new] = old
    return partners
