"""Assignments by index that wait: to upload a number, to count a mask, or to learn a condition."""

import libcst as cst

from syncbench._fix import helpers
from syncbench._fix.changes import Now, Replace, expression, replace
from syncbench._fix.effects import is_repeatable
from syncbench._fix.facts import NUMBERS
from syncbench._fix.inference import fits_any_float
from syncbench._fix.rewrite import Context, Edit
from syncbench._fix.rewrites.branches import condition_on_device
from syncbench._fix.syntax import Node, code, indices, is_pure, literal, operand


def _target(node: Node, context: Context) -> cst.Subscript | None:
    """Of an assignment into a tensor on the device."""
    target = node.targets[0].target if isinstance(node, cst.Assign) and len(node.targets) == 1 else None
    if not (isinstance(target, cst.Subscript) and is_pure(target.value)):
        return None
    return target if context.facts[target.value].are("tensor", on_device=True) else None


def filled_on_device(node: Node, context: Context) -> Edit | None:
    """`x[rows] = 1.0` becomes `x[rows] = x.new_full((), 1.0)`, which holds for every kind of index.

    A number that may be too large for the dtype is rounded on the host, as before: CUDA's fill would raise.
    """
    target, facts = _target(node, context), context.facts
    if not (isinstance(node, cst.Assign) and target and facts[node.value].are(*NUMBERS)):
        return None
    tensors = [index for index in indices(target) if facts[index].are("tensor")]
    if len(tensors) == 1 and facts[tensors[0]].are("tensor", dtype="bool"):
        return None  # one mask and a number run as `masked_fill_`, which a tensor would prevent
    if fits_any_float(node.value, context):
        summary, template = "makes the number on the device", "{x}.new_full((), {value})"
    else:
        summary = "uploads the number without blocking"
        host = f"{context.torch}.as_tensor({{value}}, dtype={{x}}.dtype)"
        template = f"{context.helper(helpers.TO_DEVICE)}({host}, {{x}}.device)"
        if literal(node.value) is not None:
            template = f"{host}.to({{x}}.device, non_blocking={{x}}.is_cuda)"
    return Edit(summary, [replace(node.value, template, x=target.value, value=node.value)])


def row_under_mask(node: Node, context: Context) -> Edit | None:
    """`x[mask] = row` goes through `torch.where`, and back into `x`, so that its aliases see it."""
    target, facts = _target(node, context), context.facts
    if not (isinstance(node, cst.Assign) and target and len(target.slice) == len(indices(target)) == 1):
        return None
    mask, row = indices(target)[0], node.value
    if not (
        facts[mask].are("tensor", dtype="bool", on_device=True) and facts[row].are("tensor", on_device=True)
    ):
        return None
    spare = min(facts[target.value].each("ndim")) - max(facts[mask].each("ndim"))
    # The row is now evaluated last.
    if max(facts[row].each("ndim")) > spare or not (
        is_repeatable(mask, context) or is_repeatable(row, context)
    ):
        return None
    template, tensor = f"{context.helper(helpers.ASSIGN_UNDER_MASK)}({{x}}, {{mask}}, {{row}})", target.value

    def build(now: Now) -> Node:
        return cst.Expr(expression(template, x=now(tensor), mask=now(mask), row=now(row)))

    return Edit("assigns through `torch.where`, which needs no positions", [Replace(node, build)])


def filled_if(node: Node, context: Context) -> Edit | None:
    """`if flag: x[k, :n] = 0` becomes `x[k, :n].masked_fill_(flag, 0)`."""
    if not isinstance(node, cst.If) or node.orelse or isinstance(context.source.parent(node), cst.If):
        return None
    lines = [line.body for line in node.body.body if isinstance(line, cst.SimpleStatementLine)]
    if not (len(node.body.body) == len(lines) == 1 and len(lines[0]) == 1):
        return None
    write, facts = lines[0][0], context.facts
    target, flag = _target(write, context), condition_on_device(node.test, context)
    if not (isinstance(write, cst.Assign) and target and flag and is_pure(target)):
        return None
    if not (fits_any_float(write.value, context) and all(facts[each].are("int") for each in indices(target))):
        return None
    filled = cst.parse_statement(f"{code(operand(target))}.masked_fill_({flag}, {code(write.value)})")
    return Edit(
        "fills under the condition, on the device",
        [Replace(node, lambda _: filled.with_changes(leading_lines=node.leading_lines))],
        f"`{code(target)}` is a view that may be written to even when the condition is false",
        moved=[node],
    )
