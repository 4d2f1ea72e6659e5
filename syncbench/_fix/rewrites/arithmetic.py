"""Numbers that come to the host only to go back into arithmetic on the device."""

import libcst as cst

from syncbench._fix import helpers
from syncbench._fix.changes import Change, replace
from syncbench._fix.inference import fits_any_float, is_count, is_new
from syncbench._fix.rewrite import Context, Edit
from syncbench._fix.rewrites.reads import Read
from syncbench._fix.syntax import Expression, Node, code, is_pure, number, one_line

_OPERATORS = (cst.Add, cst.Subtract, cst.Multiply, cst.Divide)
_IN_PLACE = (cst.AddAssign, cst.SubtractAssign, cst.MultiplyAssign, cst.DivideAssign)
_SMALLEST_HALF = 2**-14
"""Of those with full precision."""


def clamped(node: Node, context: Context) -> Edit | None:
    """`x / max(count, 1)` becomes `x / count.clamp(min=1)`, where `count` is a tensor."""
    bounded, facts = _bounded(node, None, context), context.facts
    if not (isinstance(node, cst.Call) and bounded):
        return None
    value, template, condition = bounded
    uses = _uses_of_variable(node, context) if is_new(value, context) else None
    others = [_other_operand(use, context) for use in uses] if uses else [_other_operand(node, context)]
    if not (facts[value].are("tensor", on_device=True, ndim=0) and all(others)):
        return None
    return Edit("bounds the value on the device", [replace(node, template, value=value)], condition)


def _other_operand(node: Expression, context: Context) -> Expression | None:
    """The tensor on the device that `node` is added to, taken from, or multiplied or divided with."""
    parent, other = context.source.parent(node), None
    if isinstance(parent, cst.BinaryOperation) and isinstance(parent.operator, _OPERATORS):
        other = parent.left if parent.right is node else parent.right
    elif (
        isinstance(parent, cst.AugAssign) and isinstance(parent.operator, _IN_PLACE) and parent.value is node
    ):
        other = parent.target
    return other if other and context.facts[other].are("tensor", on_device=True) else None


def _uses_of_variable(value: Expression, context: Context) -> list[cst.Name] | None:
    """Of the variable that `value` is assigned to, if it never holds anything else."""
    source = context.source
    parent = source.parent(value)
    target = parent.targets[0].target if isinstance(parent, cst.Assign) and len(parent.targets) == 1 else None
    if not (isinstance(target, cst.Name) and context.is_private(target)) or isinstance(value, cst.Name):
        return None
    uses = [each for each in source.mentions(target) if each is not target]
    return uses if all(map(source.is_read, uses)) else None


def _bounded(node: Node, read: Read | None, context: Context) -> tuple[Expression, str, str] | None:
    """For `max` or `min` of a value and a constant: the value, a template for a tensor, and its condition.

    `read` is where the value comes from, if it is a number.
    """
    name = context.source.called(node).removeprefix("builtins.")
    if not isinstance(node, cst.Call) or name not in ("max", "min") or len(node.args) != 2:
        return None
    if any(argument.keyword or argument.star for argument in node.args):
        return None
    first, second = (argument.value for argument in node.args)
    value, constant = (second, first) if number(first) is not None else (first, second)
    if (bound := number(constant)) is None or not abs(bound) < 2**63:
        return None
    if float(bound).is_integer():
        bound = int(bound)  # a float would change the dtype of a count
    counts = is_count(read.tensor if read else value, context)
    fits = counts or (fits_any_float(constant, context) and not 0 < abs(bound) < _SMALLEST_HALF)
    condition = "" if fits else f"`{one_line(value)}` never comes from float16, which cannot hold {bound}"
    # Python keeps the first argument when a comparison with NaN fails, and `clamp` keeps the NaN.
    may_be_nan = value is second and not counts
    without_nan = f".nan_to_num({bound}, {context.torch}.inf, -{context.torch}.inf)" if may_be_nan else ""
    return value, f"{{value}}{without_nan}.clamp({'min' if name == 'max' else 'max'}={bound})", condition


def kept_on_device(node: Node, context: Context) -> Edit | None:
    """`x / count.item()` computes with the tensor. So does `x / n`, if that is all that `n` is read for."""
    source, read = context.source, Read.at(node, context)
    if not read or (
        read.form not in ("item", "float") and not (read.form == "int" and is_count(read.tensor, context))
    ):
        return None
    if not is_new(read.tensor, context) and isinstance(source.parent(node), cst.Assign):
        return None  # the tensor could change before the variable is used
    changes: list[Change] = [replace(read.node, "{tensor}", tensor=read.tensor)]
    conditions: list[str] = []
    if not _stays_a_tensor(read.node, read, changes, conditions, context):
        return None
    return Edit(
        "computes with the tensor, without reading it", changes, ", and ".join(filter(None, conditions))
    )


def _stays_a_tensor(
    node: Expression, read: Read, changes: list[Change], conditions: list[str], context: Context
) -> bool:
    """Follow the number to all its uses. Add the changes that let them take a tensor, with conditions."""
    source = context.source
    parent = source.parent(node)
    if isinstance(parent, cst.Arg):
        call = source.parent(parent)
        if not (isinstance(call, cst.Call) and (bounded := _bounded(call, read, context))):
            return False
        changes.append(replace(call, bounded[1], value=node))
        conditions.append(bounded[2])
        return _stays_a_tensor(call, read, changes, conditions, context)
    divisor, plus = node, ""
    if (
        isinstance(parent, cst.BinaryOperation)
        and isinstance(parent.operator, cst.Add)
        and number(parent.right)
    ):
        divisor, plus = parent, f", {code(parent.right)}"
    division, other = source.parent(divisor), _other_operand(divisor, context)
    if other and isinstance(division, cst.BinaryOperation) and isinstance(division.operator, cst.Divide):
        if division.left is not other:
            return False  # a number is divided by way of the tensor's reciprocal
        template = f"{context.helper(helpers.DIVIDE)}({{values}}, {{count}}{plus})"
        changes.append(replace(division, template, values=other, count=node))
        return True
    if not plus and isinstance(other, cst.Name | cst.Attribute) and is_pure(other):
        conversion = f", {read.form}" * (read.form != "item")
        template = f"{context.helper(helpers.ITEM_FOR)}({code(other)}, {{value}}{conversion})"
        changes.append(replace(node, template, value=node))
        return True
    uses = _uses_of_variable(node, context)
    return bool(uses) and all(
        _stays_a_tensor(each, read, changes, conditions, context) for each in uses or ()
    )
