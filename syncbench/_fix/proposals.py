"""From the sites of a run to the edits that might remove them."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import libcst as cst

from syncbench._fix.changes import Patched, Replace, patched
from syncbench._fix.facts import Facts
from syncbench._fix.rewrite import Context, Declined, Edit, Rewrite
from syncbench._fix.rewrites import REWRITES
from syncbench._fix.source import Source
from syncbench._fix.syntax import Node, comments, own_nodes
from syncbench._record.result import Site


@dataclass(eq=False)
class Proposal:
    rewrite: str
    edit: Edit
    sites: list[Site]
    """Those that it is meant to remove."""


@dataclass(frozen=True)
class Target:
    """A statement of the repository, and the sites in it or in the libraries that it calls."""

    source: Source
    statement: Node
    sites: list[Site]


class Files:
    """The Python files of the repository that the program ran, each parsed when it is first asked for."""

    def __init__(self, root: Path, paths: Collection[str]) -> None:
        self._root, self._paths = root, paths
        self._sources: dict[str, Source] = {}
        self.open = functools.cache(self._open)

    def _open(self, path: str) -> Source | None:
        file = self._root / path
        if path not in self._paths or file.suffix != ".py" or not file.is_file() or file.resolve() != file:
            return None
        try:
            source = Source(path, file.read_bytes())
        except (cst.ParserSyntaxError, SyntaxError, TypeError, UnicodeError):
            # libcst raises TypeError on some valid code, such as `return(lambda: 0)()`.
            return None
        self._sources[path] = source
        return source

    def patched(self, proposals: Iterable[Proposal]) -> dict[str, Patched]:
        changes = [change for proposal in proposals for change in proposal.edit.changes]
        touched = (s for s in self._sources.values() if any(change.node in s for change in changes))
        return {source.path: patched(source, changes) for source in touched}

    def original(self, path: str) -> Source:
        return self._sources[path]

    def targets(self, sites: Iterable[Site]) -> list[Target]:
        found: defaultdict[tuple[Source, Node], list[Site]] = defaultdict(list)
        for site in sites:
            place = site if site.repository_path else site.caller
            source = self.open(place.repository_path) if place and place.repository_path else None
            if place and source and (statement := source.statement_at(place.line or 0)):
                found[source, statement].append(site)
        return [Target(source, statement, sites) for (source, statement), sites in found.items()]


def may_be_rewritten(site: Site) -> bool:
    return any(rewrite.addresses(site) for rewrite in REWRITES)


def marked_up(targets: Sequence[Target], facts: Facts) -> dict[str, bytes]:
    sources = dict.fromkeys(target.source for target in targets)
    return {s.path: facts.marked_up(s, [t.statement for t in targets if t.source is s]) for s in sources}


def propose(
    targets: Iterable[Target], facts: Facts, files: Files
) -> tuple[list[Proposal], dict[object, str]]:
    """The proposals, and by `Site.key` the reason of each rewrite that declined."""
    proposals: dict[Node, Proposal] = {}
    reasons: dict[object, str] = {}
    for target in targets:
        for node in own_nodes(target.statement):
            for rewrite in REWRITES:
                sites = list(filter(rewrite.addresses, target.sites))
                try:
                    edit = (
                        _edit(rewrite, node, Context(target.source, facts, target.statement, files.open))
                        if sites
                        else None
                    )
                except Declined as reason:
                    reasons |= {site.key: str(reason) for site in sites}
                    continue
                if edit:
                    proposal = proposals.setdefault(edit.subject or node, Proposal(rewrite.name, edit, []))
                    proposal.sites += [site for site in sites if site not in proposal.sites]
                    break
    return list(proposals.values()), reasons


def _edit(rewrite: Rewrite, node: Node, context: Context) -> Edit | None:
    edit = rewrite.propose(node, context)
    if edit is None:
        return None
    if any(map(_drops_a_comment, edit.changes)):
        raise Declined("the edit would drop a comment from inside the statement")
    return replace(edit, changes=[*edit.changes, *context.definitions])


def _drops_a_comment(change: object) -> bool:
    if not isinstance(change, Replace) or not (before := comments(change.node)):
        return False
    built = change.build(lambda node: node)
    after = [text for node in (built if isinstance(built, Sequence) else [built]) for text in comments(node)]
    return not set(before) <= set(after)
