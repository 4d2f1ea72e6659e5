"""A Python number that is written by index, which torch uploads as a tensor of its own."""

import libcst as cst

from syncbench._fix.changes import replace
from syncbench._fix.facts import NUMBERS
from syncbench._fix.rewrite import Context, Edit
from syncbench._fix.syntax import Node, indices, is_pure


def filled_on_device(node: Node, context: Context) -> Edit | None:
    """`x[rows] = 1.0` becomes `x[rows] = x.new_full((), 1.0)`, which holds for every kind of index."""
    if not (isinstance(node, cst.Assign) and len(node.targets) == 1):
        return None
    target, facts = node.targets[0].target, context.facts
    if not (isinstance(target, cst.Subscript) and is_pure(target.value)):
        return None
    if not (facts[target.value].are("tensor", on_device=True) and facts[node.value].are(*NUMBERS)):
        return None
    tensors = [index for index in indices(target) if facts[index].are("tensor")]
    if len(tensors) == 1 and facts[tensors[0]].are("tensor", dtype="bool"):
        return None  # one mask and a number run as `masked_fill_`, which a tensor would prevent
    change = replace(node.value, "{tensor}.new_full((), {value})", tensor=target.value, value=node.value)
    return Edit("makes the number on the device", [change])
