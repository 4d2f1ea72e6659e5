"""Lists, arrays and host tensors as indices, which torch uploads with a blocking copy."""

import libcst as cst

from syncbench._fix import helpers
from syncbench._fix.changes import Change, Insert, Replace, replace, set_keyword
from syncbench._fix.effects import is_always_evaluated, is_repeatable, writes_no_tensor
from syncbench._fix.inference import device_holder
from syncbench._fix.rewrite import Context, Edit
from syncbench._fix.rewrites.constants import is_exact_factory, loop_around
from syncbench._fix.syntax import Expression, Node, code, indices, literal, walk

_SUMMARY = "uploads the index without blocking"


def uploaded_first(node: Node, context: Context) -> Edit | None:
    """The index gets to the device in the plainest way that is right for whatever it may be.

    A slice would be a view where a list gave a copy, and would hide a position that is out of range.
    """
    if not (isinstance(node, cst.Subscript) and context.facts[node.value].are("tensor", on_device=True)):
        return None
    is_alone = len(node.slice) == 1
    found = [index for index in indices(node) if _is_on_host(index, is_alone, context)]
    if not found:
        return None
    changes: list[Change] = []
    if holder := device_holder(node.value, context):
        tensor = code(holder)
        if is_alone and (edit := _where_it_is_made(found[0], holder, context)):
            return edit
    else:
        tensor = context.new_name("indexed")
        changes.append(replace(node.value, f"({tensor} := {{value}})", value=node.value))
    summaries = [_upload(index, tensor, changes, context, may_hoist=bool(holder)) for index in found]
    is_hoisted = any(isinstance(change, Insert) for change in changes)
    return Edit(" and ".join(dict.fromkeys(summaries)), changes, defers=is_hoisted)


def _is_on_host(index: Expression, is_alone: bool, context: Context) -> bool:
    seen = context.facts[index]
    if isinstance(literal(index), tuple) or seen.are("tuple", dtype="int"):
        return not is_alone and isinstance(literal(index), tuple) and seen.are("tuple", dtype="int")
    if seen.are("list", "range", dtype="int") or (is_alone and seen.are("tuple")):
        return True
    if 0 in seen.each("ndim") or True in seen.each("large"):
        return False
    return seen.are("array", dtype="int64") or seen.are(
        "tensor", dtype="int64", on_device=False, pinned=False
    )


def _upload(index: Expression, tensor: str, changes: list[Change], context: Context, may_hoist: bool) -> str:
    """Add the changes for one index, and say what they do."""
    if isinstance(index, cst.Call) and is_exact_factory(index, context):
        changes.append(set_keyword(index, "device", f"{tensor}.device"))
        return "makes the index on the device"
    if not literal(index):
        given = f"{context.torch}.as_tensor({{index}})" if context.facts[index].are("array") else "{index}"
        helper = context.helper(helpers.INDEX_FOR)
        changes.append(replace(index, f"{helper}({_braced(tensor)}, {given})", index=index))
        return _SUMMARY
    constant, statement = f"{context.torch}.tensor({code(index)})", context.statement
    loop = loop_around(index, context) if may_hoist and tensor.isidentifier() else None
    if (
        loop
        and isinstance(statement, cst.SimpleStatementLine)
        and len(statement.body) == 1
        and is_always_evaluated(index, statement, context.source)
        and context.source.is_bound_at(tensor, statement)
    ):
        name = context.new_name(f"{tensor}_index")
        changes += [
            Insert(loop, f"{name} = {constant}", before=True),
            Insert(statement, f"{name} = {name}.to({tensor}.device)", before=True),
            Replace(index, lambda _: cst.Name(name)),
        ]
        return "makes the index before the loop, and moves it in the first pass"
    changes.append(replace(index, _braced(f"{constant}.to({tensor}.device, non_blocking={tensor}.is_cuda)")))
    return _SUMMARY


def _where_it_is_made(index: Expression, holder: Expression, context: Context) -> Edit | None:
    """For a variable that is used several times, and only to index what is on the device of one tensor."""
    source = context.source
    if not (isinstance(index, cst.Name) and isinstance(holder, cst.Name) and context.is_private(index)):
        return None
    target, *uses = source.mentions(index)
    origin, made = source.assigned(target), source.statement_of(target)
    if len(uses) < 2 or not origin or origin.item is not None or context.facts[index].are("array"):
        return None
    if len(getattr(source.parent(source.parent(target)), "targets", ())) != 1:
        return None
    for use in uses:
        subscript = list(source.ancestors(use))[2]
        if not (isinstance(source.parent(use), cst.Index) and isinstance(subscript, cst.Subscript)):
            return None
        other = device_holder(subscript.value, context)
        if not (isinstance(other, cst.Name) and other.value == holder.value and source.origin(use)):
            return None
        held = source.origin(other)
        if not held or source.start(held.value) > source.start(made) or len(subscript.slice) > 1:
            return None
    if not _nothing_happens_between(made, uses[-1], context):
        return None  # whatever gave the index may keep it, and change it before it is used
    template = f"{context.helper(helpers.INDEX_FOR)}({holder.value}, {{index}})"
    change = replace(origin.value, template, index=origin.value)
    return Edit("uploads the index once, where it is made", [change], subject=target)


def _nothing_happens_between(statement: Node, last: Node, context: Context) -> bool:
    source = context.source
    if source.parent(source.statement_of(last)) is not source.parent(statement):
        return False
    is_simple = isinstance(source.statement_of(last), cst.SimpleStatementLine)
    start, end = source.end(statement), source.start(last)
    parts = (node for node in walk(source.parent(statement)) if isinstance(node, Expression | cst.AugAssign))
    between = [node for node in parts if start <= source.start(node) and source.end(node) <= end]
    only_computes = all(source.is_read(node) or isinstance(node, cst.Name) for node in between)
    only_computes &= all(is_repeatable(node, context) for node in between)
    return is_simple and only_computes and writes_no_tensor(between, context)


def _braced(text: str) -> str:
    """Code as part of a template. Only `{word}` is a hole there, so a space keeps a set from being one."""
    return text.replace("{", "{ ")
