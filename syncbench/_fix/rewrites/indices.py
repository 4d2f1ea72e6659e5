"""Lists, arrays and host tensors as indices, which torch uploads with a blocking copy."""

import libcst as cst

from syncbench._fix.changes import Change, replace
from syncbench._fix.facts import INTEGERS
from syncbench._fix.rewrite import Context, Edit
from syncbench._fix.syntax import Expression, Node, code, indices, is_pure, literal


def uploaded_first(node: Node, context: Context) -> Edit | None:
    """`x[:, [0, 3]]` becomes `x[:, torch.tensor([0, 3]).to(x.device, non_blocking=True)]`.

    A slice would be a view where the list gave a copy, and would hide an index that is out of range.
    """
    if not (isinstance(node, cst.Subscript) and context.facts[node.value].are("tensor", on_device=True)):
        return None
    is_alone = len(node.slice) == 1
    found = [(index, form) for index in indices(node) if (form := _as_tensor(index, is_alone, context))]
    if not found:
        return None
    changes: list[Change] = []
    if isinstance(node.value, cst.Name | cst.Attribute | cst.Subscript) and is_pure(node.value):
        tensor = code(node.value)
    else:
        tensor = context.source.unused_name("indexed")
        changes.append(replace(node.value, f"({tensor} := {{value}})", value=node.value))
    for index, form in found:
        changes.append(replace(index, f"{form}.to({tensor}.device, non_blocking=True)", index=index))
    return Edit("uploads the index without blocking", changes)


def _as_tensor(index: Expression, is_alone: bool, context: Context) -> str | None:
    seen = context.facts[index]
    # Alone, a tuple is one index for each dimension.
    if seen.are("list", "range", *["tuple"] * (not is_alone), dtype="int"):
        torch = context.torch
        dtype = "" if literal(index) else f", dtype={torch}.long"  # an empty list would give floats
        return f"{torch}.tensor({{index}}{dtype})"
    if 0 in seen.each("ndim") or not seen.each("dtype") <= set(INTEGERS) or True in seen.each("large"):
        return None
    if seen.are("array"):
        return f"{context.torch}.tensor({{index}}, dtype={context.torch}.long)"
    return "{index}" if seen.are("tensor", on_device=False, pinned=False) else None
