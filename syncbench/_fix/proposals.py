"""From the sites of a run to the edits that might remove them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

import libcst as cst

from syncbench._errors import in_one_line
from syncbench._fix import siblings, waits
from syncbench._fix.changes import Replace
from syncbench._fix.facts import Facts
from syncbench._fix.files import Files, Target
from syncbench._fix.inference import may_be_an_array
from syncbench._fix.rewrite import Context, Declined, Edit, Rewrite
from syncbench._fix.rewrites import REWRITES
from syncbench._fix.syntax import Node, code, comments, own_nodes, walk
from syncbench._record.result import Site


@dataclass(eq=False)
class Proposal:
    rewrite: str
    edit: Edit
    sites: list[Site]
    """Those that it is meant to remove."""
    identity: object = None
    """The same if the rewrite proposes it again in a later round."""
    unreached: Sequence[int] = ()
    """Lines like the edited one that the run never reached."""


@dataclass
class Proposed:
    proposals: list[Proposal] = field(default_factory=list)
    reasons: dict[object, str] = field(default_factory=dict)
    """By `Site.key`: why a rewrite that fits made no edit."""


def may_be_rewritten(site: Site) -> bool:
    return any(rewrite.addresses(site) for rewrite in REWRITES)


def marked_up(targets: Sequence[Target], facts: Facts) -> dict[str, bytes]:
    sources = dict.fromkeys(target.source for target in targets)
    return {s.path: facts.marked_up(s, [t.statement for t in targets if t.source is s]) for s in sources}


def propose(
    targets: Sequence[Target], facts: Facts, files: Files, *, unsafe: bool, rejected: Collection[object] = ()
) -> Proposed:
    """Edits that do not touch each other's code. `rejected` has the identities of those that have failed."""
    proposer = _Proposer(facts, files, unsafe, rejected)
    for rewrite in REWRITES:
        for target in targets:
            if sites := list(filter(rewrite.addresses, target.sites)):
                for node in own_nodes(target.statement):
                    proposer.ask(rewrite, node, target, sites)
    return Proposed(list(proposer.proposals.values()), proposer.refusals | proposer.offers)


class _Proposer:
    def __init__(self, facts: Facts, files: Files, unsafe: bool, rejected: Collection[object]) -> None:
        self._facts, self._files, self._unsafe, self._rejected = facts, files, unsafe, rejected
        self.proposals: dict[tuple[Rewrite, Node], Proposal] = {}
        self.refusals: dict[object, str] = {}
        self.offers: dict[object, str] = {}
        self._changed: set[Node] = set()
        self._claimed: set[Node] = set()
        """What no other edit may change."""
        self._names: defaultdict[Node, list[str]] = defaultdict(list)
        """By function, or by module."""

    def ask(self, rewrite: Rewrite, node: Node, target: Target, sites: list[Site]) -> None:
        source, files = target.source, self._files
        taken = self._names[source.function_of(node) or source.module]
        context = Context(source, self._facts, target.statement, files.open, files.search, sites, taken)
        try:
            edit = _edit(rewrite, node, context)
        except Declined as reason:
            self.refusals |= {site.key: str(reason) for site in sites}
            return
        except Exception as error:  # on syntax that it did not foresee; the other sites can still be served
            fault = f"the rewrite `{rewrite.name}` failed on it ({in_one_line(error)}), a bug of syncbench"
            self.offers |= {site.key: fault for site in sites}
            return
        if edit is None:
            return
        subject = edit.subject or node
        identity = rewrite, source.path, code(subject)
        if known := self.proposals.get((rewrite, subject)):
            known.sites += [site for site in sites if site not in known.sites]
        elif edit.condition and not self._unsafe:
            offer = f"`--unsafe` tries an edit that {edit.summary}, which is right if {edit.condition}"
            self.offers = {site.key: offer for site in sites} | self.offers
        elif identity not in self._rejected and self._claim(edit):
            taken += context.names
            unreached = siblings.unreached(node, context)
            self.proposals[rewrite, subject] = Proposal(rewrite.name, edit, sites[:], identity, unreached)

    def _claim(self, edit: Edit) -> bool:
        replaced = [change for change in edit.changes if isinstance(change, Replace)]
        changed = {change.node for change in replaced}
        claimed = {change.node for change in replaced if not change.stacks}
        claimed.update(part for node in edit.moved for part in walk(node))
        if changed & self._claimed or claimed & self._changed:
            return False
        self._changed |= changed
        self._claimed |= claimed
        return True


def _edit(rewrite: Rewrite, node: Node, context: Context) -> Edit | None:
    edit = rewrite.propose(node, context)
    if edit is None:
        return None
    if any(map(_drops_a_comment, edit.changes)):
        raise Declined("the edit would drop a comment from inside the statement")
    if any(_is_quoted(change.node, context) for change in edit.changes if isinstance(change, Replace)):
        raise Declined('the edit would change the text that an `f"{name=}"` shows')
    is_read = any(site.kind in ("read", "download") for site in context.sites)
    conditions = filter(
        None, [edit.condition, waits.reliance(edit, context, is_read=is_read), *_never_arrays(node, context)]
    )
    return replace(edit, changes=[*edit.changes, *context.definitions], condition=", and ".join(conditions))


def _never_arrays(node: Node, context: Context) -> Iterable[str]:
    """Indexing reads the same for NumPy, so code that serves both kinds shares those lines."""
    indexed = (part.value for part in own_nodes(node) if isinstance(part, cst.Subscript))
    tensors = (each for each in indexed if isinstance(each, cst.Name) and context.facts[each].are("tensor"))
    names = sorted({each.value for each in tensors if may_be_an_array(each, context)})
    return (f"`{name}` is never a NumPy array" for name in names)


def _is_quoted(node: Node, context: Context) -> bool:
    around = context.source.ancestors(node)
    return any(isinstance(each, cst.FormattedStringExpression) and each.equal for each in around)


def _drops_a_comment(change: object) -> bool:
    if not isinstance(change, Replace) or not (before := comments(change.node)):
        return False
    built = change.build(lambda node: node)
    after = [text for node in (built if isinstance(built, Sequence) else [built]) for text in comments(node)]
    return not set(before) <= set(after)
