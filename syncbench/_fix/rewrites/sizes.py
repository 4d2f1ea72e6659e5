"""`bincount` and `repeat_interleave`, where the code around them shows how long the result is."""

import libcst as cst

from syncbench._fix.changes import replace, set_keyword
from syncbench._fix.rewrite import Context, Declined, Edit
from syncbench._fix.source import Origin
from syncbench._fix.syntax import (
    Expression,
    Node,
    arguments,
    code,
    indices,
    keywords,
    literal,
    method_call,
    number,
)

_COUNT = '''\
def {name}(values, bins):
    """`bincount` for values that lie in `range(bins)`, without waiting to learn their range."""
    values = values.long()
    return values.new_zeros(bins).scatter_add_(0, values, {torch}.ones_like(values))
'''
_MOVES = ("to", "cuda", "long", "int", "clone", "detach", "contiguous")
_RESHAPES = ("flatten", "ravel", "reshape", "squeeze", "view")
_POSITIONS = {
    "argmax": ("dim",),
    "argmin": ("dim",),
    "argsort": ("dim",),
    "multinomial": ("num_samples", "replacement"),
}
_VALUES_AND_POSITIONS = {"max": ("dim",), "min": ("dim",), "sort": ("dim",), "topk": ("k", "dim")}


def bincount(node: Node, context: Context) -> Edit | None:
    """`minlength` is only a lower bound, so the values must be shown to lie below it."""
    given = context.operands(node, "bincount", "weights", "minlength")
    if not (isinstance(node, cst.Call) and given) or "weights" in given:
        return None
    if "minlength" not in given:
        raise Declined("without `minlength`, the number of bins depends on the data")
    bound = _Bound(given["minlength"], context)
    if not bound.holds(Origin(given["input"])):
        raise Declined(
            "suggested, not applied: `scatter_add_` into `minlength` zeros does not wait, but it fails on a "
            "larger value, and nothing here shows that there is none"
        )
    template = context.helper("count_in_bins", _COUNT) + "({values}, {bins})"
    change = replace(node, template, values=given["input"], bins=given["minlength"])
    return Edit("counts into a tensor of known size", [change], bound.caveat)


class _Bound:
    """Shows that a tensor's values lie in `range(bins)`."""

    def __init__(self, bins: Expression, context: Context) -> None:
        self._bins, self._context = bins, context
        self.caveat = ""

    def holds(self, origin: Origin | None) -> bool:
        if origin is None:
            return False
        node, context = origin.value, self._context
        if origin.item is not None:
            return origin.item == 1 and self._are_positions(node, _VALUES_AND_POSITIONS)
        if isinstance(node, cst.Name):
            return self.holds(context.source.origin(node))
        if isinstance(node, cst.Attribute):
            return node.attr.value == "indices" and self._are_positions(
                _resolved(node.value, context), _VALUES_AND_POSITIONS
            )
        if isinstance(node, cst.Subscript):
            is_tensor = context.facts[node.value].are("tensor")
            item = number(indices(node)[0]) if len(indices(node)) == 1 else None
            return self.holds(Origin(node.value, None if is_tensor else int(item or 0)))
        if isinstance(node, cst.BinaryOperation):
            return isinstance(node.operator, cst.Modulo) and self._is_at_most_bins(node.right)
        if isinstance(node, cst.Call) and context.source.called(node) == "torch.randint":
            has_low = sum(not each.keyword for each in node.args) + ("size" in (keywords(node) or ())) > 2
            given = arguments(node, *["low"] * has_low, "high", "size") or {}
            low = number(given["low"]) if "low" in given else 0
            return low is not None and low >= 0 and "high" in given and self._is_at_most_bins(given["high"])
        if (called := method_call(node, _MOVES + _RESHAPES)) and not context.source.called(node):
            return self.holds(Origin(called.receiver))
        return self._are_positions(node, _POSITIONS)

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

    def _are_positions(self, node: Expression, operators: dict[str, tuple[str, ...]]) -> bool:
        """Positions along a dimension that had as many entries as there are bins, throughout the run."""
        facts, called = self._context.facts, method_call(node, operators)
        given = called and self._context.operands(node, called.name, *operators[called.name])
        if not (called and given):
            return False
        default = None if called.name in ("argmax", "argmin", "max", "min") else -1
        dim = number(given["dim"]) if "dim" in given else default
        shapes, bins = facts[given["input"]].each("sizes"), facts[self._bins].only("sizes")
        if not (isinstance(dim, int) and shapes and all(shapes) and bins):
            return False
        self.caveat = (
            f"it relies on `{code(given['input'])}` having at most `{code(self._bins)}` entries to pick from"
        )
        return all(shape[dim] == bins[0] for shape in shapes)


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
    return Edit("passes the length of the result", [set_keyword(node, "output_size", total)])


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
