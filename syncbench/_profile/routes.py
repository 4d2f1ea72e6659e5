"""From the routes that a process took to what its sites are about: their values, branches and repeats."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from syncbench._capture.loops.positions import Pass, RouteFacts, Routes
from syncbench._events import Location
from syncbench._profile import branches
from syncbench._record.result import DataBranch, Site
from syncbench._source.conditions import Condition

_UNKNOWN = RouteFacts([], [], [], written_out=1, expression=-1)
_COPIES_OF_A_WEIGHT = 8
"""A checkpoint also holds buffers, an optimizer's state and perhaps a moving average."""


class Part(NamedTuple):
    """The syncs of a site that are behind one branch, or behind none."""

    site: object
    test: str


@dataclass(slots=True, eq=False)
class _Expression:
    """One that syncs outside the loops, or in a first pass."""

    loop: str
    written_out: int
    first_way: int
    calls: int = 0
    """One call into torch, as to print a tensor, may sync in many places. It comes by the first one once."""
    most_calls: int = 0
    passes: int = 0
    """Those of followed loops in which it synced, unless one is over weights."""
    last_pass: tuple[Pass, ...] = ()


@dataclass(slots=True)
class _SiteRoutes:
    reads: set[str] = field(default_factory=set)
    gathers: set[tuple[str, str]] = field(default_factory=set)
    """A loop, and the values of one route in it."""
    branches: dict[tuple[str, str], DataBranch] = field(default_factory=dict)
    """By loop and test."""
    one_offs: Counter[_Expression] = field(default_factory=Counter)


class RouteFold:
    """One process's. Without `routes`, as after a crash, it knows of no values and no branches."""

    def __init__(self, routes: Routes | None = None) -> None:
        self._facts = dict(enumerate(routes.facts)) if routes else {}
        self.guarded_code = set(routes.guarded_code if routes else ())
        self._sites: defaultdict[object, _SiteRoutes] = defaultdict(_SiteRoutes)
        self._branches: dict[object, DataBranch | None] = {}
        self._expressions: dict[tuple[int, str, bool], _Expression] = {}

    def conditions(self, route: int) -> list[Condition]:
        return self._facts.get(route, _UNKNOWN).conditions

    def add(self, site: object, route: int, loop: str, loop_at: Location | None) -> Part:
        """One sync, in the innermost loop that counts."""
        if (key := (site, route, loop)) not in self._branches:
            facts, known = self._facts.get(route, _UNKNOWN), self._sites[site]
            known.reads.update(facts.reads)
            known.gathers.add((loop, " ".join(facts.gathers)))
            found = branches.between(facts.conditions, loop_at, None)
            self._branches[key] = found and known.branches.setdefault(
                (loop, found.test), replace(found, loop=loop)
            )
        if branch := self._branches[key]:
            branch.count += 1
            branch.most = branch.count  # in a loop, its tally knows better
        return Part(site, branch.test if branch else "")

    def add_one_off(
        self, site: object, route: tuple[int, int], loop: str, innermost: tuple[Pass, ...], is_one_job: bool
    ) -> None:
        """In a loop over weights, which `is_one_job`, only what repeats within one pass does so."""
        number, way = route
        facts = self._facts.get(number, _UNKNOWN)
        first = _Expression(loop, facts.written_out, way)
        expression = self._expressions.setdefault((facts.expression, loop, is_one_job), first)
        if innermost != expression.last_pass:
            expression.last_pass = innermost
            if is_one_job:
                expression.calls = 0
            else:
                expression.passes += 1
        expression.calls += way == expression.first_way
        expression.most_calls = max(expression.most_calls, expression.calls)
        self._sites[site].one_offs[expression] += 1

    def extend(self, other: "RouteFold") -> "RouteFold":
        """Add another process of the same rank."""
        self.guarded_code |= other.guarded_code
        for site, theirs in other._sites.items():
            ours = self._sites[site]
            ours.reads |= theirs.reads
            ours.gathers |= theirs.gathers
            ours.one_offs += theirs.one_offs
            for key, branch in theirs.branches.items():
                if (known := ours.branches.setdefault(key, branch)) is not branch:
                    known.most = known.count = known.count + branch.count
        return self

    def describe(self, site: Site, key: object, parameter_count: int) -> None:
        """Call once the site has its `paces`."""
        known = self._sites[key]
        site.reads = " ".join(sorted(known.reads))
        for loop, values in sorted(known.gathers):
            site.gathers.setdefault(loop, []).append(values)
        site.branches = list(known.branches.values())
        # The loops of torch are not followed, so their length must tell what they are over. So must that
        # of a library's loop that uploads, since what it loads are no weights yet.
        is_users = site.caller is not None and (site.caller.file, site.caller.line) == (site.file, site.line)
        is_copy = site.kind in ("upload", "download")
        for_weights = 0 if is_users else parameter_count * (_COPIES_OF_A_WEIGHT if is_copy else 1)
        gated = {rate.loop for rate in site.paces if rate.total}
        site.repeats = sum(
            count
            for each, count in known.one_offs.items()
            if each.loop not in gated
            and each.most_calls > each.written_out
            and (each.most_calls > for_weights or (each.passes > 1 and site.kind != "upload"))
        )
