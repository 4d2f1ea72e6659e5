"""Lines that look like an edited one, and that the run never reached."""

import libcst as cst

from syncbench._fix.rewrite import Context
from syncbench._fix.syntax import Node, indices, one_line, own_nodes, walk

_ALIKE = (
    {"as_tensor", "new_tensor", "tensor"},
    {"cuda", "to", "type_as"},
    {"cpu", "item", "numpy", "tolist"},
)


def unreached(node: Node, context: Context) -> list[int]:
    """In the function of `node`, which an edit has changed."""
    source = context.source
    function = source.function_of(node)
    parts = (
        p for p in own_nodes(node) if not isinstance(p, cst.Subscript) or context.facts[p.value].are("tensor")
    )
    marks = {mark for part in parts if (mark := _mark(part))}
    lines = {
        source.line(source.statement_of(other))
        for other in walk(function or source.module)
        if isinstance(other, cst.Call | cst.Subscript)
        and _mark(other) in marks
        and source.function_of(other) is function
        and not context.facts.was_reached(other)
    }
    return sorted(lines - {source.line(context.statement)})


def _mark(node: Node) -> object:
    """The same for calls that sync in the same way, and for subscripts with the same variables as indices."""
    if isinstance(node, cst.Call):
        name = node.func.attr if isinstance(node.func, cst.Attribute) else node.func
        return next((min(names) for names in _ALIKE if getattr(name, "value", None) in names), None)
    if isinstance(node, cst.Subscript):
        return tuple(one_line(each) for each in indices(node) if isinstance(each, cst.Name | cst.Attribute))
    return None
