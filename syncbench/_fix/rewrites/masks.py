"""Sums and means over the elements that a mask selects."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import libcst as cst

from syncbench._fix import helpers
from syncbench._fix.changes import Change, Now, Replace, expression, replace, set_keyword
from syncbench._fix.effects import is_always_evaluated
from syncbench._fix.facts import NUMBERS
from syncbench._fix.inference import has_the_shape_of, is_mask
from syncbench._fix.rewrite import Context, Edit
from syncbench._fix.source import Source
from syncbench._fix.syntax import (
    Expression,
    Node,
    arguments,
    indices,
    is_pure,
    method_call,
    number,
    one_line,
)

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
        # The order of evaluation changes, and a guard evaluates both once more.
        is_used_once = len(self.selections) == 1 and not first.needs_guard
        are_pure = all(is_pure(each.values) for each in self.selections)
        return (is_pure(first.mask) or are_pure) if is_used_once else is_pure(first.mask) and are_pure

    @property
    def condition(self) -> str:
        """The helpers can take positions for a mask, but a guard cannot, nor can tensors of two lengths."""
        context, first = self.context, self.selections[0]
        are_several = len({one_line(each.values) for each in self.selections}) > 1
        needs_bools = are_several or any(each.needs_guard for each in self.selections)
        if needs_bools and not is_mask(first.mask, context):
            return f"`{one_line(first.mask)}` is always a mask of bools, and never holds positions"
        return ""

    def unselected(self) -> Iterator[Change]:
        """Each selection becomes all of its values."""
        context = self.context
        for each in self.selections:
            template = "{values}"
            if each.needs_guard and not context.facts[each.values].are("tensor", dtype="bool"):
                is_lined_up = has_the_shape_of(each.mask, each.values, context)
                mask = (
                    "{mask}" if is_lined_up else f"{context.helper(helpers.MASK_FOR)}({{values}}, {{mask}})"
                )
                template = f"{context.torch}.where({mask}, {{values}}, 1)"
            yield replace(each.node, template, values=each.values, mask=each.mask)

    def _picked(self, node: Expression) -> tuple[Expression, Expression] | None:
        facts = self.context.facts
        if isinstance(node, cst.Subscript) and len(node.slice) == len(indices(node)) == 1:
            values, mask = node.value, indices(node)[0]
        elif (given := self.context.operands(node, "masked_select", "mask")) and len(given) == 2:
            values, mask = given["input"], given["mask"]
            if not has_the_shape_of(mask, values, self.context):
                return None  # it broadcasts from the last dimension, and an index from the first
        else:
            return None
        selects = facts[mask].are("tensor", dtype="bool", on_device=True) and facts[mask].only("ndim")
        is_tensor = facts[values].are("tensor", on_device=True) and facts[values].only("ndim")
        return (values, mask) if selects and is_tensor else None


def with_where(node: Node, context: Context) -> Edit | None:
    """`y[mask].sum()` becomes `torch.where(mask, y, 0).sum()`. Multiplying by the mask would let NaN in."""
    if isinstance(node, cst.Call):
        return _reduction(node, _Term(context)) or _loss(node, _Term(context))
    if not (
        isinstance(node, cst.Assign) and (use := _only_use(node, context.source))
    ) or not context.is_private(use):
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
    is_sure = is_next and are_simple and is_always_evaluated(mentions[1], lines[1], source)
    return mentions[1] if mentions[0] is target and is_sure else None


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
    first = term.selections[0]
    if over_rows and (number(given["dim"]) != 0 or context.facts[first.mask].only("ndim") != 1):
        return None
    is_lined_up = all(has_the_shape_of(each.mask, each.values, context) for each in term.selections)
    if name == "sum" and not over_rows and is_lined_up and is_mask(first.mask, context):
        template = f"{context.torch}.where({{mask}}, {{term}}, 0).sum()"
    else:
        helper = context.helper(helpers.MASKED_SUM if name == "sum" else helpers.MASKED_MEAN)
        template = f"{helper}({{term}}, {{mask}}{', dim=0' * over_rows})"
    change = replace(call, template, term=given["input"], mask=first.mask)
    return Edit(_SUMMARY.format(name), [*term.unselected(), change], term.condition)


def _loss(call: cst.Call, term: _Term) -> Edit | None:
    context = term.context
    name, given = context.source.called(call), arguments(call, "input", "target")
    if name not in (*_ELEMENTWISE_LOSSES, _CROSS_ENTROPY) or not given or given.keys() != {"input", "target"}:
        return None
    if not all(term.read(each, needs_guard=True) for each in given.values()):
        return None
    if name == _CROSS_ENTROPY:
        return _cross_entropy(call, term, given["input"], given["target"])
    if not term.has_one_mask():
        return None
    template = context.helper(helpers.MASKED_MEAN) + "({term}, {mask})"
    mean = replace(call, template, term=call, mask=term.selections[0].mask)
    changes = [*term.unselected(), set_keyword(call, "reduction", '"none"'), mean]
    return Edit(_SUMMARY.format("mean"), changes, term.condition)


def _cross_entropy(call: cst.Call, term: _Term, input: Expression, target: Expression) -> Edit | None:
    """It has a way of its own to leave rows out: the label -100."""
    facts = term.context.facts
    if [each.node for each in term.selections] != [input, target]:
        return None
    logits, labels = term.selections
    is_one_mask = one_line(logits.mask) == one_line(labels.mask) and is_pure(logits.mask)
    has_classes_last = facts[input].are("tensor", ndim=2) and facts[target].are(
        "tensor", ndim=1, dtype="int64"
    )
    if not (is_one_mask and has_classes_last):
        return None
    template = term.context.helper(helpers.ROWS_FOR_LOSS) + "({logits}, {labels}, {mask})"

    def build(now: Now) -> Node:
        rows = expression(
            template, logits=now(logits.values), labels=now(labels.values), mask=now(logits.mask)
        )
        old: cst.Call = now(call)
        return old.with_changes(args=[cst.Arg(rows, star="*")])

    summary = "has the loss ignore the rows that the mask leaves out"
    return Edit(summary, [Replace(call, build)], moved=[input, target])
