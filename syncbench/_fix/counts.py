"""Whether some edits made the syncs fall, statement by statement, without moving them elsewhere."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from syncbench._advice.switches import call_paths
from syncbench._events import Location
from syncbench._fix.changes import Insert, Patched
from syncbench._fix.files import Files
from syncbench._fix.helpers import TO_HOST
from syncbench._fix.proposals import Proposal
from syncbench._record.result import Race, Run, Site

Place = tuple[object, ...]
"""A site's statement, its caller's, and its kind: what stays the same when edits move its line."""
_TRANSFERS = ("read", "download", "upload")


class Counts:
    """The syncs of two runs by statement, where `edited` is what lies between them. One for each trial."""

    def __init__(self, before: Run, after: Run, files: Files, edited: Mapping[str, Patched]) -> None:
        self._files, self._edited = files, edited
        self._runs = before, after
        self._before, self._after = Counter[Place](), Counter[Place]()
        for site in before.sites:
            self._before[self.place(site, is_after=False)] += site.count
        for site in after.sites:
            self._after[self.place(site, is_after=True)] += site.count

    def place(self, site: Site, *, is_after: bool) -> Place:
        caller = site.caller and self._statement(site.caller, is_after)
        return self._statement(site, is_after), caller, site.kind

    def fall(self, proposal: Proposal) -> int:
        """By how many syncs, net of the reads that it has put off."""
        places = {self.place(site, is_after=False) for site in proposal.sites} | self._later_reads(proposal)
        return sum(self._before[place] - self._after[place] for place in places) - self._downloads(proposal)

    def successor(self, proposals: Sequence[Proposal]) -> Site | None:
        """A site that syncs more than it did, and is none of the reads that were put off."""
        grown = set(self._after - self._before)
        grown -= {place for proposal in proposals for place in self._later_reads(proposal)}
        sites = (site for site in self._runs[1].sites if not _downloads_together(site))
        return next((site for site in sites if self.place(site, is_after=True) in grown), None)

    def new_race(self) -> Race | None:
        def lines(race: Race, is_after: bool) -> Place:
            return self._statement(race.earlier, is_after), self._statement(race.later, is_after)

        before, after = self._runs
        known = {lines(race, is_after=False) for race in before.races}
        return next((race for race in after.races if lines(race, is_after=True) not in known), None)

    def new_stall(self) -> Site | None:
        before, after = self._runs
        known = {self.place(stall, is_after=False) for stall in before.stalls}
        return next((stall for stall in after.stalls if self.place(stall, is_after=True) not in known), None)

    def _later_reads(self, proposal: Proposal) -> set[Place]:
        written = self._written(proposal)
        return {place for place in self._after if place[0] in written and place[-1] in _TRANSFERS}

    def _downloads(self, proposal: Proposal) -> int:
        """The waits in the helper that downloads tensors together, when the edit's statements call it."""
        written = self._written(proposal)
        return sum(
            count
            for site in filter(_downloads_together, self._runs[1].sites)
            for stack, count in call_paths(site)
            for caller in stack[1:2]
            if self._statement(replace(caller, repository_path=site.repository_path), True) in written
        )

    def _written(self, proposal: Proposal) -> set[object]:
        """The statements in which it may wait instead."""
        sources = [self._files.original(path) for path in self._edited]
        return {
            change if isinstance(change, Insert) else source.statement_of(change.node)
            for change in (proposal.edit.changes if proposal.edit.defers else ())
            for source in sources
            if change.node in source
        }

    def _statement(self, where: Site | Location, is_after: bool) -> object:
        path, line = where.repository_path, where.line or 0
        if path is None or path not in self._edited:
            return where.file, line
        return (
            self._edited[path].origins.get(line)
            if is_after
            else self._files.original(path).statement_at(line)
        )


def _downloads_together(site: Site) -> bool:
    return (site.function or "").startswith(TO_HOST.name)
