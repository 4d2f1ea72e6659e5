"""Sums and means over the elements that a mask selects."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import libcst as cst

from syncbench._fix.changes import Change, replace, set_keyword
from syncbench._fix.facts import INTEGERS, NUMBERS
from syncbench._fix.rewrite import Context, Edit
from syncbench._fix.source import Source
from syncbench._fix.syntax import Expression, Node, arguments, indices, is_pure, method_call, number, one_line

_MASKED_MEAN = '''\
def {name}(values, mask, dim=None):
    """`values[mask].mean(dim)`, without waiting to learn how many elements the mask selects."""
    mask = mask.reshape(mask.shape + (1,) * (values.dim() - mask.dim()))
    values, mask = {torch}.broadcast_tensors(values, mask)
    wide = {torch}.promote_types(values.dtype, {torch}.float32)  # a sum can overflow in half precision
    return ({torch}.where(mask, values, 0).sum(dim, dtype=wide) / mask.sum(dim)).to(values.dtype)
'''
_CASTS = ("float", "double", "half", "long", "detach")
_ELEMENTWISE_NAMES = "abs clamp cos exp log log1p neg pow reciprocal relu rsqrt sigmoid sin sqrt square tanh"
_ELEMENTWISE = (*_CASTS, *_ELEMENTWISE_NAMES.split())
_CROSS_ENTROPY = "torch.nn.functional.cross_entropy"
_SUMMARY = "takes the {} through `torch.where`, which keeps the shape"
_ELEMENTWISE_LOSSES = {f"torch.nn.functional.{name}_loss" for name in ("mse", "l1", "smooth_l1", "huber")}
_OPERATORS = (cst.Add, cst.Subtract, cst.Multiply, cst.Divide, cst.Power)


@dataclass(frozen=True)
class _Selection:
    node: Expression
    values: Expression
    mask: Expression
    needs_guard: bool
    """A derivative above it can be NaN or infinite, and zero times that is NaN."""


@dataclass
class _Term:
    """An elementwise function of selections and Python numbers."""

    context: Context
    names: dict[Node, Expression] = field(default_factory=dict)
    """Variables to look through, and their values."""
    selections: list[_Selection] = field(default_factory=list)

    def read(self, node: Expression, needs_guard: bool = False) -> bool:
        """Collect the selections. False if `node` is anything else."""
        facts = self.context.facts
        if facts[node].are(*NUMBERS):
            return True
        if node in self.names:
            return self.read(self.names.pop(node), needs_guard)
        if picked := self._picked(node):
            self.selections.append(_Selection(node, *picked, needs_guard))
            return True
        if isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Minus):
            return self.read(node.expression, needs_guard)
        if isinstance(node, cst.BinaryOperation) and isinstance(node.operator, _OPERATORS):
            needs_guard |= not isinstance(node.operator, cst.Add | cst.Subtract)
            return self.read(node.left, needs_guard) and self.read(node.right, needs_guard)
        if isinstance(node, cst.Comparison) and len(node.comparisons) == 1:
            is_elementwise = facts[node].are("tensor")
            return is_elementwise and self.read(node.left) and self.read(node.comparisons[0].comparator)
        if (called := method_call(node, _ELEMENTWISE)) and not any(arg.star for arg in called.call.args):
            operands = [argument.value for argument in called.call.args]
            if self.context.source.called(node) != f"torch.{called.name}":
                operands.append(called.receiver)
            return all(self.read(each, needs_guard or called.name not in _CASTS) for each in operands)
        return False

    def has_one_mask(self) -> bool:
        facts = self.context.facts
        if len({(one_line(each.mask), facts[each.values].only("ndim")) for each in self.selections}) != 1:
            return False
        first = self.selections[0]
        # The mask is now evaluated first, and for a guard once more.
        is_used_once = len(self.selections) == 1 and not first.needs_guard
        return is_pure(first.mask) or (is_used_once and is_pure(first.values))

    @property
    def mask_ndim(self) -> int:
        return int(self.context.facts[self.selections[0].mask].only("ndim"))

    @property
    def wide_mask(self) -> str:
        """A template for the mask, lined up with the first dimensions of the values."""
        gap = self.context.facts[self.selections[0].values].only("ndim") - self.mask_ndim
        return f"{{mask}}[...{', None' * gap}]" if gap else "{mask}"

    def unselected(self) -> Iterator[Change]:
        """Each selection becomes all of its values."""
        for each in self.selections:
            is_whole = self.context.facts[each.values].each("dtype") <= {"bool", "uint8", *INTEGERS}
            guarded = f"{self.context.torch}.where({self.wide_mask}, {{values}}, 1)"
            template = guarded if each.needs_guard and not is_whole else "{values}"
            yield replace(each.node, template, values=each.values, mask=each.mask)

    def _picked(self, node: Expression) -> tuple[Expression, Expression] | None:
        facts = self.context.facts
        if isinstance(node, cst.Subscript) and len(node.slice) == len(indices(node)) == 1:
            values, mask = node.value, indices(node)[0]
        elif (given := self.context.operands(node, "masked_select", "mask")) and len(given) == 2:
            values, mask = given["input"], given["mask"]
            if facts[values].only("ndim") != facts[mask].only("ndim"):
                return None  # it broadcasts from the last dimension, and an index from the first
        else:
            return None
        is_mask = facts[mask].are("tensor", dtype="bool", on_device=True) and facts[mask].only("ndim")
        is_tensor = facts[values].are("tensor", on_device=True) and facts[values].only("ndim")
        return (values, mask) if is_mask and is_tensor else None


def with_where(node: Node, context: Context) -> Edit | None:
    """`y[mask].sum()` becomes `torch.where(mask, y, 0).sum()`. Multiplying by the mask would let NaN in."""
    if isinstance(node, cst.Call):
        return _reduction(node, _Term(context)) or _loss(node, _Term(context))
    if not (isinstance(node, cst.Assign) and (use := _only_use(node, context.source))):
        return None
    for call in (each for each in context.source.ancestors(use) if isinstance(each, cst.Call)):
        term = _Term(context, {use: node.value})
        if (edit := _reduction(call, term)) and not term.names and is_pure(term.selections[0].mask):
            return edit
    return None


def _only_use(assignment: cst.Assign, source: Source) -> cst.Name | None:
    """Of a variable that serves the next line alone. Later, its tensor or the mask might have changed."""
    target = assignment.targets[0].target
    mentions = source.mentions(target) if isinstance(target, cst.Name) else []
    if len(assignment.targets) > 1 or len(mentions) != 2:
        return None
    lines = [source.statement_of(each) for each in mentions]
    is_next = (lines[0], lines[1]) in itertools.pairwise(source.parent(lines[0]).children)
    are_simple = all(isinstance(line, cst.SimpleStatementLine) and len(line.body) == 1 for line in lines)
    return mentions[1] if mentions[0] is target and is_next and are_simple else None


def _reduction(call: cst.Call, term: _Term) -> Edit | None:
    context = term.context
    name = "sum" if context.operands(call, "sum", "dim") else "mean"
    given = context.operands(call, name, "dim")
    if (
        not given
        or given.keys() - {"input", "dim"}
        or not (term.read(given["input"]) and term.has_one_mask())
    ):
        return None
    over_rows = "dim" in given
    if over_rows and (number(given["dim"]) != 0 or term.mask_ndim != 1):
        return None
    if name == "sum":
        template = f"{context.torch}.where({term.wide_mask}, {{term}}, 0).sum({'0' * over_rows})"
    else:
        template = (
            context.helper("masked_mean", _MASKED_MEAN) + f"({{term}}, {{mask}}{', dim=0' * over_rows})"
        )
    change = replace(call, template, term=given["input"], mask=term.selections[0].mask)
    return Edit(_SUMMARY.format(name), [*term.unselected(), change])


def _loss(call: cst.Call, term: _Term) -> Edit | None:
    context = term.context
    name, given = context.source.called(call), arguments(call, "input", "target")
    if name not in (*_ELEMENTWISE_LOSSES, _CROSS_ENTROPY) or not given or given.keys() != {"input", "target"}:
        return None
    if not all(term.read(each, needs_guard=True) for each in given.values()):
        return None
    if name == _CROSS_ENTROPY:
        return _cross_entropy(term, given["input"], given["target"])
    if not term.has_one_mask():
        return None
    template = context.helper("masked_mean", _MASKED_MEAN) + "({term}, {mask})"
    mean = replace(call, template, term=call, mask=term.selections[0].mask)
    return Edit(_SUMMARY.format("mean"), [*term.unselected(), set_keyword(call, "reduction", '"none"'), mean])


def _cross_entropy(term: _Term, input: Expression, target: Expression) -> Edit | None:
    """It has a way of its own to leave rows out: the label -100."""
    facts, torch = term.context.facts, term.context.torch
    if [each.node for each in term.selections] != [input, target]:
        return None
    logits, labels = term.selections
    is_one_mask = one_line(logits.mask) == one_line(labels.mask) and is_pure(logits.mask)
    has_classes_last = facts[input].are("tensor", ndim=2) and facts[target].are(
        "tensor", ndim=1, dtype="int64"
    )
    if not (is_one_mask and has_classes_last):
        return None
    templates = (
        "{}.where({{mask}}[..., None], {{values}}, 0).flatten(0, -2)",
        "{}.where({{mask}}, {{values}}, -100).flatten()",
    )
    changes = [
        replace(each.node, template.format(torch), mask=each.mask, values=each.values)
        for each, template in zip(term.selections, templates, strict=True)
    ]
    return Edit("has the loss ignore the rows that the mask leaves out", changes)
