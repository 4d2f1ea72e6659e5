"""Many reads as one. The tensors are downloaded together, and the code then reads the copies as it did.

The later tensors are thus looked at earlier than they were. So nothing in between may change them.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import libcst as cst

from syncbench._fix import helpers
from syncbench._fix.changes import Change, Insert, Replace, replace
from syncbench._fix.effects import is_always_evaluated, is_repeatable, rebinds, writes_no_tensor
from syncbench._fix.rewrite import Context, Edit
from syncbench._fix.rewrites.reads import Read, reads_in
from syncbench._fix.syntax import Expression, Node, code, label, operand, walk

LEFT_ALONE = "the calls between the reads do not change these tensors"
_PLAIN = (cst.Assign, cst.AnnAssign, cst.AugAssign, cst.Expr, cst.Return)


def renamed(tensor: Expression, name: str) -> Replace:
    return Replace(tensor, lambda _: cst.Name(name))


def neighbours(node: Node, context: Context) -> Edit | None:
    """The reads of one statement, or of statements that follow each other."""
    return _merged(node, context, is_strict=True)


def neighbours_across_calls(node: Node, context: Context) -> Edit | None:
    """The same, where the values are handed to functions of which nothing is known."""
    return _merged(node, context, is_strict=False)


def items_of_a_new_tensor(node: Node, context: Context) -> Edit | None:
    """`torch.tensor([a, b])` reads each of the tensors in its list."""
    makers = ("torch.tensor", "torch.as_tensor", "torch.Tensor", "torch.FloatTensor", "torch.LongTensor")
    if not (isinstance(node, cst.Call) and node.args and context.source.called(node) in makers):
        return None
    data = node.args[0].value
    if node.args[0].star or not context.facts[data].are("list", dtype="Tensor"):
        return None
    change = replace(data, f"{context.helper(helpers.TO_HOST)}({{data}})", data=data)
    return Edit("reads the values together", [change], defers=True, keeps_a_wait=True)


def _merged(node: Node, context: Context, *, is_strict: bool) -> Edit | None:
    source = context.source
    if not isinstance(node, cst.SimpleStatementLine) or source.is_in_class_body(node):
        return None
    groups = _groups(source.parent(node).children, context, is_strict)
    for reads in (g for g in groups if any(source.statement_of(read.node) is node for read in g)):
        if max(Counter(context.facts[read.tensor].only("dtype") for read in reads).values()) < 2:
            continue
        tensors = {read.copy: read.tensor for read in reads}
        names = {copy: context.new_name(f"{label(tensor)}_cpu") for copy, tensor in tensors.items()}
        if len(names) == 1:
            download = f"{code(operand(reads[0].tensor))}.detach().cpu()"
        else:
            download = f"{context.helper(helpers.TO_HOST)}([{', '.join(map(code, tensors.values()))}])"
        first = source.statement_of(reads[0].node)
        changes: list[Change] = [renamed(read.tensor, names[read.copy]) for read in reads]
        changes.append(Insert(first, f"{', '.join(names.values())} = {download}", before=True))
        return Edit(
            "reads the values together",
            changes,
            "" if writes_no_tensor(_between(reads[0], reads[-1], context), context) else LEFT_ALONE,
            subject=reads[0].node,
            defers=True,
            keeps_a_wait=True,
            moved=[read.node for read in reads],
        )
    return None


def _groups(block: Sequence[Node], context: Context, is_strict: bool) -> Iterator[list[Read]]:
    source, group = context.source, list[Read]()
    for line in block:
        reads = list(reads_in(line, context)) if isinstance(line, cst.SimpleStatementLine) else []
        parts = line.body if isinstance(line, cst.SimpleStatementLine) else ()
        is_plain = len(parts) == 1 and isinstance(parts[0], _PLAIN)
        if not is_plain or not (reads or writes_no_tensor(walk(line), context)):
            yield from [group] * bool(group)
            group = []
            continue
        for read in reads:
            if not (is_always_evaluated(read.node, line, source) and is_repeatable(read.tensor, context)):
                continue
            if group and not _may_precede(group[0], read, context, is_strict):
                yield group
                group = []
            if group or _may_precede(read, read, context, is_strict):
                group.append(read)
    yield from [group] * bool(group)


def _may_precede(first: Read, read: Read, context: Context, is_strict: bool) -> bool:
    between = _between(first, read, context)
    if rebinds(between, [read.tensor], context.source):
        return False
    return writes_no_tensor((n for n in between if is_strict or not is_opaque(n, context)), context)


def is_opaque(node: Node, context: Context) -> bool:
    """Whether it calls something other than an operator, whose effects would be known."""
    return isinstance(node, cst.Call) and not context.operator(node)


def _between(first: Read, read: Read, context: Context) -> list[Node]:
    """All that is over when `read` starts, from the start of the statement of `first`."""
    source = context.source
    start, last = source.statement_of(first.node), source.statement_of(read.node)
    block = list(source.parent(start).children)
    earlier = [node for line in block[block.index(start) : block.index(last)] for node in walk(line)]
    own = walk(last, lambda node: isinstance(node, cst.AssignTarget))
    return earlier + [
        n for n in own if isinstance(n, Expression) and source.end(n) <= source.start(read.node)
    ]
