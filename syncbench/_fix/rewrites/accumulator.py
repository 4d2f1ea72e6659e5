"""A variable that starts at a constant and grows in a loop."""

import itertools
from dataclasses import dataclass

import libcst as cst

from syncbench._fix.rewrite import Context, Declined
from syncbench._fix.source import LOOPS, Source
from syncbench._fix.syntax import Expression, Node, indices, literal, number

_OUT_OF_SIGHT = (
    "it does not start from a constant before a loop in this function, so not all its readers are known"
)


@dataclass(frozen=True)
class Accumulator:
    start: Expression
    """The constant."""
    last: Node
    """The last loop, or statement around one, in which it grows. It lies in the block of `start`."""
    mentions: list[Expression]
    """From after `start` to the end of `last`."""

    @classmethod
    def of(cls, target: Expression, context: Context) -> "Accumulator":
        """`target` is a name, or an entry such as `stats["loss"]` of a dict that is spelled out."""
        source, key = context.source, _key(target)
        name = target.value if isinstance(target, cst.Subscript) and key else target
        if not isinstance(name, cst.Name):
            raise Declined(_OUT_OF_SIGHT)
        everywhere = source.mentions(name)
        if any(source.function_of(each) is not source.function_of(name) for each in everywhere):
            raise Declined("another function uses it, and would see a tensor where it expects a number")
        if any(isinstance(source.parent(each), cst.NameItem) for each in everywhere):
            raise Declined(_OUT_OF_SIGHT)
        starts = [each for each in everywhere if _is_assignment(each, source)]
        first = next((each for each in reversed(starts) if _is_in_loop_after(name, each, source)), None)
        origin = source.assigned(first) if first else None
        if not (first and origin and origin.item is None and (start := _entry(origin.value, key))):
            raise Declined(_OUT_OF_SIGHT)
        assignment = next(a for a in source.ancestors(first) if isinstance(a, cst.BaseSmallStatement))
        if len(getattr(assignment, "targets", ())) > 1 and number(origin.value) is None:
            raise Declined("it has a second name, through which other code would see tensors")

        block = _block(first, source)
        later = [each for each in everywhere if source.start(each) > source.end(source.statement_of(first))]
        later = list(itertools.takewhile(lambda e: not (e in starts and _block(e, source) is block), later))
        grown = [
            e for e in later if _is_in_loop_after(e, first, source) and (source.is_written(e) or e in starts)
        ]
        last = _up_to(block, grown[-1], source)[-1]
        is_seen_outside = any(
            (source.is_read(e) or source.is_written(e))
            and (block not in source.ancestors(e) or source.start(e) < source.start(first))
            for e in everywhere
        )
        if is_seen_outside and _may_be_left_early(last, source):
            raise Declined("an exception or a `break` could leave a tensor where later code expects a number")
        inside = [each for each in later if source.start(each) < source.end(last)]
        return cls(start, last, _entries(inside, key, source) if key else list(inside))


def _may_be_left_early(last: Node, source: Source) -> bool:
    """Whether the function can go on without running the statement after `last`."""
    for around in source.ancestors(last):
        managers = [source.called(each.item) for each in around.items] if isinstance(around, cst.With) else []
        may_swallow = any(not name.startswith(("torch.", "builtins.open")) for name in managers)
        if may_swallow or isinstance(around, cst.Try | cst.TryStar):
            return True
    return not isinstance(last, LOOPS) or last.orelse is not None


def _is_assignment(name: cst.Name, source: Source) -> bool:
    is_simple = isinstance(source.statement_of(name), cst.SimpleStatementLine)
    return is_simple and not source.is_read(name) and not source.is_written(name)


def _block(node: Node, source: Source) -> Node:
    return source.parent(source.statement_of(node))


def _up_to(block: Node, node: Node, source: Source) -> list[Node]:
    """The ancestors of `node` inside `block`. Empty if it lies elsewhere."""
    around = list(source.ancestors(node))
    return around[: around.index(block)] if block in around else []


def _is_in_loop_after(node: Node, first: Node, source: Source) -> bool:
    around = _up_to(_block(first, source), node, source)
    return source.start(first) < source.start(node) and any(isinstance(each, LOOPS) for each in around)


def _key(node: Node) -> str | None:
    key = literal(indices(node)[0]) if isinstance(node, cst.Subscript) and len(indices(node)) == 1 else None
    return key if isinstance(key, str) else None


def _entry(value: Expression, key: str | None) -> Expression | None:
    if not key:
        return value
    items = value.elements if isinstance(value, cst.Dict) else ()
    entries = {repr(literal(item.key)): item.value for item in items if isinstance(item, cst.DictElement)}
    return entries.get(repr(key)) if len(entries) == len(items) else None


def _entries(names: list[cst.Name], key: str, source: Source) -> list[Expression]:
    uses = [source.parent(name) for name in names]
    if not all(map(_key, uses)):
        raise Declined("the loop uses the whole dict, and would see a tensor where it expects a number")
    return [use for use in uses if isinstance(use, cst.Subscript) and _key(use) == key]
