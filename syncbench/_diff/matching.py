"""Which site of one run is which site of another."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from syncbench._diff.statements import Likeness, Spelling, fingerprints, likeness
from syncbench._record.result import Site
from syncbench._text.notebooks import without_cell


class Identity(NamedTuple):
    """What a site is known by across runs. A part that the source did not give is empty."""

    file: str
    function: str
    statement: str


class Traits(NamedTuple):
    """What else tells whether a site that is spelled differently is still the same sync."""

    kinds: frozenset[str] = frozenset()
    names: frozenset[str] = frozenset()
    loops: frozenset[int] = frozenset()
    """Those that it syncs in, by numbers that both sides share."""


Group = tuple[list[Identity], list[Identity]]
"""One sync before and after. A side has none if it lacks the sync, and several if a line was split."""
_Pair = tuple[Identity, Identity]
_MOST_PAIRINGS = 1000


def identity(site: Site) -> Identity:
    if site.file:
        return Identity(without_cell(site.file), site.function or "", site.statement)
    # A trace without stacks has only its label, in which "#12" numbers a step or an object.
    return Identity("", site.function or "", re.sub(r"#\d+", "#", site.label))


def by_identity(sites: Iterable[Site]) -> dict[Identity, list[Site]]:
    groups = defaultdict(list)
    for site in sites:
        groups[identity(site)].append(site)
    return dict(groups)


def traits_of(sites: Iterable[Site], loops: Iterable[int] = ()) -> Traits:
    sites = list(sites)
    names = (name for site in sites for name in site.names.split())
    return Traits(frozenset(site.kind for site in sites), frozenset(names), frozenset(loops))


def is_alike(old: Identity, was: Traits, new: Identity, now: Traits) -> bool:
    """Wherever the two stand."""
    return _likeness(old, was, new, now) is not None


def groups(before: Mapping[Identity, Traits], after: Mapping[Identity, Traits]) -> list[Group]:
    """Each site of either side is in one group, with what a refactoring has made of it.

    Within its loop a sync may move to any function, as it does when a helper is extracted. Where no loop
    is known, it may move only to a function or a file that the other side lacks, as it does in a rename.
    """
    pairs = match(before, after)
    files, functions = (
        {site[:parts] for site in before} & {site[:parts] for site in after} for parts in (1, 2)
    )

    def may_move(old: Identity, new: Identity) -> bool:
        if before[old].loops and after[new].loops:
            return not before[old].loops.isdisjoint(after[new].loops)
        is_same_file = old.file == new.file or files.isdisjoint([old[:1], new[:1]])
        return old[:2] == new[:2] or (is_same_file and functions.isdisjoint([old[:2], new[:2]]))

    def closest(olds: Iterable[Identity], news: Iterable[Identity]) -> list[_Pair]:
        ranked = (
            (how, old.file != new.file, old.function != new.function, sorted((old, new)), old, new)
            for old, new in _candidates(olds, news)
            if may_move(old, new) and (how := _likeness(old, before[old], new, after[new])) is not None
        )
        return [(old, new) for *_, old, new in sorted(ranked)]

    taken = set(pairs.values())
    for old, new in closest(before.keys() - pairs.keys(), after.keys() - taken):
        if old not in pairs and new not in taken:
            pairs[old] = new
            taken.add(new)
    found: list[Group] = [([old], [new]) for old, new in sorted(pairs.items())]
    of_old, of_new = ({group[side][0]: group for group in found} for side in (0, 1))
    gone, added = before.keys() - of_old.keys(), after.keys() - of_new.keys()
    # What is left may be the other half of a line that was split, or of two that were joined.
    for old, new in closest(of_old, added):
        if new in added and new[:2] == pairs[old][:2]:
            added.remove(new)
            of_old[old][1].append(new)
    for old, new in closest(gone, of_new):
        if old in gone and old[:2] == of_new[new][0][0][:2]:
            gone.remove(old)
            of_new[new][0].append(old)
    return [*found, *(([old], []) for old in sorted(gone)), *(([], [new]) for new in sorted(added))]


def _candidates(olds: Iterable[Identity], news: Iterable[Identity]) -> set[_Pair]:
    sides = list(olds), list(news)
    buckets: defaultdict[object, Group] = defaultdict(lambda: ([], []))
    for side, sites in enumerate(sides if all(sides) else ()):
        for site in sites:
            for fingerprint in fingerprints(site.statement):
                buckets[fingerprint][side].append(site)
                buckets[fingerprint, site.function][side].append(site)  # in case the other is too full
    return {pair for bucket in buckets.values() for pair in _pairings(*bucket)}


def _likeness(old: Identity, was: Traits, new: Identity, now: Traits) -> Likeness | None:
    kinds = was.kinds, now.kinds
    are_one_kind = kinds[0] <= kinds[1] or kinds[1] <= kinds[0] or "unknown" in kinds[0] | kinds[1]
    if not (are_one_kind and old.file and new.file and old.statement and new.statement):
        return None
    return likeness(Spelling(old.statement, was.names), Spelling(new.statement, now.names))


def match(before: Iterable[Identity], after: Iterable[Identity]) -> dict[Identity, Identity]:
    """Pair equally spelled sites one to one, from `before` to `after`. Those with no partner are left out."""
    old, new = set(before), set(after)
    pairs = {site: site for site in old & new}
    taken = set(pairs)
    for old_site, new_site in (*_unread_statements(old - new, new - old), *_renamed_files(old, new)):
        if old_site not in pairs and new_site not in taken:
            pairs[old_site] = new_site
            taken.add(new_site)
    return pairs


def _unread_statements(old: set[Identity], new: set[Identity]) -> list[_Pair]:
    """Pair a function's only unmatched sites when one side has no source text, as a trace has none."""
    old_by_function, new_by_function = (
        _grouped(sites, lambda site: (site.file, site.function)) for sites in (old, new)
    )
    return [
        (olds[0], news[0])
        for function, olds in old_by_function.items()
        if len(olds) == len(news := new_by_function.get(function, [])) == 1
        and not (olds[0].statement and news[0].statement)
    ]


def _renamed_files(old: set[Identity], new: set[Identity]) -> list[_Pair]:
    """Equal code in a file that only `old` has and one that only `new` has, likeliest pairs first."""
    unrenamed = {""} | ({site.file for site in old} & {site.file for site in new})
    departures, arrivals = (
        _grouped(
            (site for site in sites if site.file not in unrenamed),
            lambda site: (site.function, site.statement),
        )
        for sites in (old, new)
    )
    candidates = [
        (site, arrival)
        for code, sites in departures.items()
        for site, arrival in _pairings(sites, arrivals.get(code, []))
        # A function's name alone is too little: every model has a `forward`.
        if site.statement or _base_name(site) == _base_name(arrival)
    ]
    shared_sites = Counter((site.file, arrival.file) for site, arrival in candidates)

    def unlikeliness(pair: _Pair) -> tuple[object, ...]:
        site, arrival = pair
        return -shared_sites[site.file, arrival.file], _base_name(site) != _base_name(arrival), sorted(pair)

    return sorted(candidates, key=unlikeliness)


def _pairings(old: list[Identity], new: list[Identity]) -> Iterable[_Pair]:
    """All of them, unless so many files share a statement that weighing each pair would be slow."""
    if len(old) * len(new) <= _MOST_PAIRINGS:
        return itertools.product(old, new)
    in_order = (sorted(sites, key=lambda site: (_base_name(site), site)) for sites in (old, new))
    return zip(*in_order, strict=False)


def _grouped(
    sites: Iterable[Identity], key: Callable[[Identity], tuple[str, ...]]
) -> dict[tuple[str, ...], list[Identity]]:
    groups = defaultdict(list)
    for site in sites:
        groups[key(site)].append(site)
    return groups


def _base_name(site: Identity) -> str:
    return site.file.rpartition("/")[2]
