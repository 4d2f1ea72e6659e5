"""`bincount` and `repeat_interleave`, where the code around them shows how long the result is."""

import libcst as cst

from syncbench._fix import helpers
from syncbench._fix.changes import replace, set_keyword
from syncbench._fix.effects import is_only_read
from syncbench._fix.rewrite import Context, Declined, Edit
from syncbench._fix.source import Origin
from syncbench._fix.syntax import (
    Expression,
    Node,
    arguments,
    code,
    keywords,
    literal,
    method_call,
    number,
    one_line,
)

_MOVES = ("to", "cuda", "long", "int", "clone", "detach", "contiguous")
_RESHAPES = ("flatten", "ravel", "reshape", "squeeze", "view")


def bincount(node: Node, context: Context) -> Edit | None:
    """`minlength` is only a lower bound, so the values must be shown to lie below it."""
    given = context.operands(node, "bincount", "weights", "minlength")
    if not (isinstance(node, cst.Call) and given) or "weights" in given:
        return None
    if "minlength" not in given:
        raise Declined("without `minlength`, the number of bins depends on the data")
    bound = _Bound(given["minlength"], context)
    is_shown = bound.holds(Origin(given["input"]))
    condition = f"no value is negative, or as large as `{one_line(given['minlength'])}`"
    template = context.helper(helpers.COUNT_IN_BINS) + "({values}, {bins})"
    change = replace(node, template, values=given["input"], bins=given["minlength"])
    return Edit("counts into a tensor of known size", [change], "" if is_shown else condition)


class _Bound:
    """Shows that a tensor's values lie in `range(bins)`."""

    def __init__(self, bins: Expression, context: Context) -> None:
        self._bins, self._context = bins, context

    def holds(self, origin: Origin | None) -> bool:
        if origin is None or origin.item is not None:
            return False
        node, context = origin.value, self._context
        if isinstance(node, cst.Name):
            return _has_no_alias(node, context) and self.holds(context.source.origin(node))
        if isinstance(node, cst.Subscript):
            return context.facts[node.value].are("tensor") and self.holds(Origin(node.value))
        if isinstance(node, cst.BinaryOperation):
            return isinstance(node.operator, cst.Modulo) and self._is_at_most_bins(node.right)
        if isinstance(node, cst.Call) and context.source.called(node) == "torch.randint":
            has_low = sum(not each.keyword for each in node.args) + ("size" in (keywords(node) or ())) > 2
            given = arguments(node, *["low"] * has_low, "high", "size") or {}
            low = number(given["low"]) if "low" in given else 0
            return low is not None and low >= 0 and "high" in given and self._is_at_most_bins(given["high"])
        if (called := method_call(node, _MOVES + _RESHAPES)) and not context.source.called(node):
            return self.holds(Origin(called.receiver))
        return False

    def _is_at_most_bins(self, node: Expression) -> bool:
        source = self._context.source
        limit, bins = (number(_resolved(each, self._context)) for each in (node, self._bins))
        if limit is not None and bins is not None:
            return 0 < limit <= bins
        if code(node) != code(self._bins):
            return False
        while isinstance(node, cst.Attribute):
            node = node.value
        is_same_statement = source.statement_of(node) is source.statement_of(self._bins)
        return isinstance(node, cst.Name) and (
            is_same_statement or source.is_unchanged(node, until=self._bins)
        )


def _has_no_alias(name: cst.Name, context: Context) -> bool:
    """Whether no other use of the variable could keep the tensor, and write to it."""
    source = context.source
    others = (each for each in source.mentions(name) if each is not name and source.is_read(each))
    return context.is_private(name) and all(is_only_read(each, context) for each in others)


def repeat_interleave(node: Node, context: Context) -> Edit | None:
    """It gains `output_size=`, where the host can add up the counts."""
    given = context.operands(node, "repeat_interleave", "repeats", "dim")
    if not (isinstance(node, cst.Call) and given) or "output_size" in given:
        return None
    repeats = given.get("repeats") or given["input"]
    if not context.facts[repeats].are("tensor", on_device=True):
        return None
    # A single count is used for every element.
    is_one_each = context.facts[repeats].are("tensor", ndim=1) and (1,) not in context.facts[repeats].each(
        "sizes"
    )
    total = _total(repeats, node, context) if is_one_each else None
    if total is None:
        raise Declined(
            "the sum of the counts is known only on the device; if you know it, pass `output_size=`"
        )
    condition = "the counts are never negative, never changed in place, and never one count for all elements"
    return Edit("passes the length of the result", [set_keyword(node, "output_size", total)], condition)


def _total(counts: Expression, use: Node, context: Context) -> str | None:
    """Code that gives the sum of `counts` at `use`, without the device."""
    source, facts = context.source, context.facts

    def is_current(name: Expression) -> bool:
        return isinstance(name, cst.Name) and (
            use in source.ancestors(name) or source.is_unchanged(name, until=use)
        )

    if facts[counts].are("tensor", on_device=False) and is_current(counts):
        return f"int({code(counts)}.sum())" if facts[counts].each("dtype") <= {"int32", "int64"} else None
    if isinstance(counts, cst.Name):
        origin = source.origin(counts)
        is_usable = origin and origin.item is None and is_current(counts)
        return _total(origin.value, use, context) if origin and is_usable else None
    name = source.called(counts)
    if isinstance(counts, cst.Call) and name in ("torch.tensor", "torch.as_tensor", "torch.LongTensor"):
        data = (arguments(counts, "data") or {}).get("data")
        if data is None or not facts[data].are("list", "tuple", dtype="int"):
            return None
        if isinstance(values := literal(data), list | tuple):
            return str(sum(values))
        return f"sum({code(data)})" if is_current(data) else None
    if isinstance(counts, cst.Call) and name == "torch.full":
        given = arguments(counts, "size", "fill_value") or {}
        size, each = given.get("size"), given.get("fill_value")
        factors = [size.elements[0].value, each] if isinstance(size, cst.Tuple | cst.List) and each else []
        is_known = all(
            facts[part].are("int") and (number(part) is not None or is_current(part)) for part in factors
        )
        return " * ".join(map(code, factors)) if factors and is_known else None
    if (binned := context.operands(counts, "bincount", "weights", "minlength")) and "weights" not in binned:
        return f"{code(binned['input'])}.numel()" if is_current(binned["input"]) else None
    moved = method_call(counts, _MOVES)
    return _total(moved.receiver, use, context) if moved else None


def _resolved(node: Expression, context: Context) -> Expression:
    origin = context.source.origin(node) if isinstance(node, cst.Name) else None
    return origin.value if origin and origin.item is None else node
