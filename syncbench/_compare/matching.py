"""Which site of one run is which site of another."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from syncbench._record.result import Site


class Identity(NamedTuple):
    """What a site is known by across runs. A part that the source did not give is empty."""

    file: str
    function: str
    statement: str


def identity(site: Site) -> Identity:
    if site.file:
        return Identity(site.file, site.function or "", site.statement)
    # A trace without stacks has only its label, in which "#12" numbers a step or an object.
    return Identity("", site.function or "", re.sub(r"#\d+", "#", site.label))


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


def _unread_statements(old: set[Identity], new: set[Identity]) -> list[tuple[Identity, Identity]]:
    """Pair a function's only unmatched sites when one side has no source text, as a trace has none."""
    old_by_function, new_by_function = _by_function(old), _by_function(new)
    return [
        (olds[0], news[0])
        for function, olds in old_by_function.items()
        if len(olds) == len(news := new_by_function.get(function, [])) == 1
        and not (olds[0].statement and news[0].statement)
    ]


def _by_function(sites: set[Identity]) -> dict[tuple[str, str], list[Identity]]:
    groups = defaultdict(list)
    for site in sites:
        groups[site.file, site.function].append(site)
    return groups


def _renamed_files(old: set[Identity], new: set[Identity]) -> list[tuple[Identity, Identity]]:
    """Equal code in a file that only `old` has and one that only `new` has, likeliest pairs first."""
    unrenamed = {""} | ({site.file for site in old} & {site.file for site in new})
    arrivals = defaultdict(list)
    for site in new:
        if site.file not in unrenamed:
            arrivals[site.function, site.statement].append(site)
    candidates = [
        (site, arrival)
        for site in old
        if site.file not in unrenamed
        for arrival in arrivals.get((site.function, site.statement), [])
        # A function's name alone is too little: every model has a `forward`.
        if site.statement or _same_base_name(site, arrival)
    ]
    shared_sites = Counter((site.file, arrival.file) for site, arrival in candidates)

    def unlikeliness(pair: tuple[Identity, Identity]) -> tuple[object, ...]:
        return -shared_sites[pair[0].file, pair[1].file], not _same_base_name(*pair), sorted(pair)

    return sorted(candidates, key=unlikeliness)


def _same_base_name(one: Identity, other: Identity) -> bool:
    return PurePosixPath(one.file).name == PurePosixPath(other.file).name
