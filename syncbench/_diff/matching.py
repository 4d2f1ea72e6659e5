"""Which site of one run is which site of another."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from syncbench._record.result import Site


class Identity(NamedTuple):
    """What a site is known by across runs. A part that the source did not give is empty."""

    file: str
    function: str
    statement: str


_Pair = tuple[Identity, Identity]
_MOST_PAIRINGS = 1000


def identity(site: Site) -> Identity:
    if site.file:
        return Identity(site.file, site.function or "", site.statement)
    # A trace without stacks has only its label, in which "#12" numbers a step or an object.
    return Identity("", site.function or "", re.sub(r"#\d+", "#", site.label))


def by_identity(sites: Iterable[Site]) -> dict[Identity, list[Site]]:
    groups = defaultdict(list)
    for site in sites:
        groups[identity(site)].append(site)
    return dict(groups)


def match(before: Iterable[Identity], after: Iterable[Identity]) -> dict[Identity, Identity]:
    """Pair sites one to one, from `before` to `after`. Those with no partner are left out."""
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
