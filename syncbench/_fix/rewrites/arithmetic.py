"""Numbers that come to the host only to go back into arithmetic on the device."""

import libcst as cst

from syncbench._fix import helpers
from syncbench._fix.changes import Change, replace
from syncbench._fix.inference import is_count, is_new
from syncbench._fix.rewrite import Context, Edit
from syncbench._fix.rewrites.reads import Read
from syncbench._fix.syntax import Expression, Node, number

_OPERATORS = (cst.Add, cst.Subtract, cst.Multiply, cst.Divide)


def clamped(node: Node, context: Context) -> Edit | None:
    """`x / max(count, 1)` becomes `x / count.clamp(min=1)`, where `count` is a tensor."""
    bounded, facts = _bounded(node, context), context.facts
    parent = context.source.parent(node) if bounded else None
    if not (bounded and isinstance(parent, cst.BinaryOperation) and isinstance(parent.operator, _OPERATORS)):
        return None
    other = parent.left if parent.right is node else parent.right
    value, template = bounded
    if not (
        facts[value].are("tensor", on_device=True, ndim=0) and facts[other].are("tensor", on_device=True)
    ):
        return None
    assert isinstance(node, cst.Call)
    return Edit("bounds the value on the device", [replace(node, template, value=value)])


def _bounded(node: Node, context: Context) -> tuple[Expression, str] | None:
    """For `max` or `min` of a value and a constant: the value, and a template that bounds a tensor."""
    name = context.source.called(node).removeprefix("builtins.")
    if not isinstance(node, cst.Call) or name not in ("max", "min") or len(node.args) != 2:
        return None
    if any(argument.keyword or argument.star for argument in node.args):
        return None
    first, second = (argument.value for argument in node.args)
    value, bound = (second, number(first)) if number(first) is not None else (first, number(second))
    if bound is None:
        return None
    read = Read.at(value, context)
    # Python keeps the first argument when a comparison with NaN fails, and `clamp` keeps the NaN.
    may_be_nan = value is second and not is_count(read.tensor if read else value, context)
    without_nan = f".nan_to_num({bound}, {context.torch}.inf, -{context.torch}.inf)" if may_be_nan else ""
    return value, f"{{value}}{without_nan}.clamp({'min' if name == 'max' else 'max'}={bound})"


def divided_on_device(node: Node, context: Context) -> Edit | None:
    """`x / count.item()` divides by the tensor. So does `x / n`, if that is all that `n` is read for."""
    source, read = context.source, Read.at(node, context)
    if not read or (
        read.form not in ("item", "float") and not (read.form == "int" and is_count(read.tensor, context))
    ):
        return None
    if not is_new(read.tensor, context) and isinstance(source.parent(node), cst.Assign):
        return None  # the tensor could change before the variable is used
    changes: list[Change] = [replace(read.node, "{tensor}", tensor=read.tensor)]
    if not _only_divides(read.node, changes, context):
        return None
    return Edit("divides by the tensor, without reading it", changes)


def _only_divides(node: Expression, changes: list[Change], context: Context) -> bool:
    """Follow the number to all its uses, and add the changes that let them take a tensor."""
    source = context.source
    parent = source.parent(node)
    if isinstance(parent, cst.BinaryOperation):
        is_divisor = isinstance(parent.operator, cst.Divide) and parent.right is node
        if not (is_divisor and context.facts[parent.left].are("tensor", on_device=True)):
            return False
        template = f"{context.helper(helpers.DIVIDE)}({{values}}, {{count}})"
        changes.append(replace(parent, template, values=parent.left, count=node))
        return True
    if isinstance(parent, cst.Arg):
        call = source.parent(parent)
        if not (isinstance(call, cst.Call) and (bounded := _bounded(call, context))):
            return False
        changes.append(replace(call, bounded[1], value=node))
        return _only_divides(call, changes, context)
    target = parent.targets[0].target if isinstance(parent, cst.Assign) and len(parent.targets) == 1 else None
    if not (isinstance(target, cst.Name) and context.is_private(target)) or isinstance(node, cst.Name):
        return False
    uses = [each for each in source.mentions(target) if each is not target]
    return bool(uses) and all(source.is_read(each) and _only_divides(each, changes, context) for each in uses)
