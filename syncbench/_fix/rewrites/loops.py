"""One read in each pass of a loop or a comprehension becomes one download before it."""

import re

import libcst as cst

from syncbench._fix import helpers
from syncbench._fix.changes import Change, Insert, Now, Replace, replace
from syncbench._fix.effects import is_always_evaluated, is_repeatable, rebinds, writes_no_tensor
from syncbench._fix.inference import is_new
from syncbench._fix.rewrite import Context, Edit
from syncbench._fix.rewrites.batches import LEFT_ALONE, is_opaque, renamed
from syncbench._fix.rewrites.reads import Read, reads_in
from syncbench._fix.syntax import (
    Expression,
    Node,
    as_written,
    code,
    is_pure,
    label,
    method_call,
    names_in,
    one_line,
    operand,
    walk,
)

Loop = cst.For | cst.CompFor

_SUMMARY = "reads the values of all passes together"
_EXHAUSTING = {f"builtins.{name}" for name in ("dict", "list", "max", "min", "sorted", "sum", "tuple")}
_OF_A_MODULE = ("buffers", "named_buffers", "named_parameters", "parameters")
_SEQUENCES = re.compile(r"([\w.]+\.)?(list|tuple|sequence)\b", re.IGNORECASE)
_LEAVING = (cst.Break, cst.Continue, cst.Raise, cst.Return, cst.Assert, cst.Try)


def read_ahead(node: Node, context: Context) -> Edit | None:
    """`node` is a read. The innermost loop around it is changed."""
    source, read = context.source, Read.at(node, context)
    kinds = (cst.For, cst.While, cst.BaseComp, cst.FunctionDef, cst.Lambda)
    around = (
        next((each for each in source.ancestors(node) if isinstance(each, kinds)), None) if read else None
    )
    loop: Loop
    body: list[Node]
    if isinstance(around, cst.For):
        loop, body = around, [around.body]
    elif isinstance(around, cst.DictComp | cst.BaseSimpleComp):
        is_lazy = isinstance(around, cst.GeneratorExp) and not _is_exhausted(around, context)
        if is_lazy:
            return None
        parts = [around.key, around.value] if isinstance(around, cst.DictComp) else [around.elt]
        loop, body = around.for_in, [*parts, *around.for_in.ifs]
    else:
        return None
    if loop.asynchronous or getattr(loop, "inner_for_in", None) or not _is_collection(loop.iter, context):
        return None
    reads = [each for part in body for each in reads_in(part, context)]
    if not any(each.node is node for each in reads):
        return None
    found = _items_on_host(loop, body, reads, context) or _computed_first(loop, body, reads, context)
    if not found:
        return None
    changes, moved = found
    passes = [each for part in body for each in walk(part)]
    if rebinds(passes, [loop.iter], source):
        return None
    is_own = context.facts[loop.iter].are("tensor") and is_new(loop.iter, context)
    is_safe = writes_no_tensor(passes, context) or (is_own and not moved)
    if not is_safe and not writes_no_tensor((n for n in passes if not is_opaque(n, context)), context):
        return None
    conditions = [LEFT_ALONE] * (not is_safe) + [
        f"`{name.value}` is never an iterator or a loader, which makes its items as it goes"
        for name in _iterated(loop.iter, context)
        if _may_be_lazy(name, context)
    ]
    return Edit(
        _SUMMARY,
        changes,
        ", and ".join(conditions),
        subject=loop,
        defers=True,
        keeps_a_wait=True,
        moved=[loop.iter, *(each.node for each in reads)],
    )


def _is_exhausted(generator: cst.GeneratorExp, context: Context) -> bool:
    source = context.source
    call = source.parent(argument) if isinstance(argument := source.parent(generator), cst.Arg) else generator
    joined = method_call(call, ["join"])
    return source.called(call) in _EXHAUSTING or bool(joined and context.facts[joined.receiver].are("str"))


def _is_collection(node: Expression, context: Context) -> bool:
    """Whether all its items exist before the loop starts, as those of a loader do not."""
    name = context.source.called(node)
    if isinstance(node, cst.Call) and name in ("builtins.zip", "builtins.enumerate"):
        parts = (argument for argument in node.args if not argument.keyword)
        return all(
            bool(a.star and context.operator(a.value)) or _is_collection(a.value, context) for a in parts
        )
    if entries := method_call(node, ("items", "keys", "values")):
        return context.facts[entries.receiver].are("dict")
    is_of_a_module = method_call(node, _OF_A_MODULE) is not None
    return is_of_a_module or context.facts[node].are("list", "tuple", "range", "tensor", "dict")


def _iterated(node: Expression, context: Context) -> list[cst.Name]:
    if isinstance(node, cst.Call) and context.source.called(node) in ("builtins.zip", "builtins.enumerate"):
        return [name for each in node.args if not each.keyword for name in _iterated(each.value, context)]
    return [node] if isinstance(node, cst.Name) else []


def _may_be_lazy(name: cst.Name, context: Context) -> bool:
    """Whether it is a parameter that held a list, where the function would take any iterable."""
    source = context.source
    uses = [source.parent(each) for each in source.mentions(name)]
    parameter = next((each for each in uses if isinstance(each, cst.Param)), None)
    if not parameter or parameter.star or not context.facts[name].are("list", "tuple"):
        return False
    is_declared = parameter.annotation and _SEQUENCES.match(code(parameter.annotation.annotation))
    return not (is_declared or source.origin(name))


def _items_on_host(
    loop: Loop, body: list[Node], reads: list[Read], context: Context
) -> tuple[list[Change], list[Expression]] | None:
    """Where the loop does nothing with its items but to read them, it can go over copies on the host."""
    changes: list[Change] = []
    for target, items, template in _sources(loop.target, loop.iter, context):
        own = [each for each in reads if code(each.tensor) == target.value]
        are_arrays_apart = len(own) == 1 or all(each.form != "numpy" for each in own)
        if own and are_arrays_apart and _is_only_read(target, body, reads, context):
            if context.facts[items].are("tensor"):
                changes.append(replace(items, "{items}.detach().cpu()", items=items))
            else:
                whole = context.source.parent(context.source.parent(items)) if "keys" in template else items
                filled = template.format(context.helper(helpers.TO_HOST))
                changes.append(replace(cst.ensure_type(whole, Expression), filled, items=items))  # type: ignore[type-abstract]
    return (changes, []) if changes else None


def _sources(
    target: Expression, items: Expression, context: Context
) -> list[tuple[cst.Name, Expression, str]]:
    """Each name of a loop's target, what it is taken from, and a template that brings that to the host."""
    if isinstance(target, cst.Name):
        return [(target, items, "{}({{items}})")]
    parts = (
        [each.value for each in target.elements if isinstance(each, cst.Element)]
        if isinstance(target, cst.Tuple)
        else []
    )
    if not isinstance(items, cst.Call) or len(parts) != len(getattr(target, "elements", ())):
        return []
    given = [argument.value for argument in items.args if not argument.keyword]
    name = "" if any(argument.star for argument in items.args) else context.source.called(items)
    if name == "builtins.enumerate" and len(parts) == 2:
        return _sources(parts[1], given[0], context)
    if name == "builtins.zip" and len(parts) == len(given):
        return [each for pair in zip(parts, given, strict=True) for each in _sources(*pair, context)]
    entries = method_call(items, ["items"])
    if entries and len(parts) == 2 and isinstance(parts[1], cst.Name) and is_pure(entries.receiver):
        return [(parts[1], entries.receiver, "zip({{items}}.keys(), {}({{items}}.values()))")]
    return []


def _is_only_read(target: cst.Name, body: list[Node], reads: list[Read], context: Context) -> bool:
    source = context.source
    inside = [name for part in body for name in names_in(part)]
    allowed: set[Node] = {target, *(read.tensor for read in reads)}
    for choice in (node for part in body for node in walk(part) if isinstance(node, cst.If | cst.IfExp)):
        if tested := _tested_for_tensor(choice.test, target, context):
            allowed |= {tested, *(names_in(choice.orelse) if choice.orelse else ())}
            if _converts_first(choice, target, body, context):
                allowed.update(inside)
    mentions = source.mentions(target)
    return context.is_private(target) and all(
        each in allowed if each in inside else each is target or _has_another_value(each, context)
        for each in mentions
    )


def _tested_for_tensor(test: Expression, target: cst.Name, context: Context) -> Expression | None:
    source = context.source
    given = [argument.value for argument in test.args] if isinstance(test, cst.Call) else []
    is_test = source.called(test) == "torch.is_tensor" or (
        source.called(test) == "builtins.isinstance" and source.full_name(given[-1]) == "torch.Tensor"
    )
    return given[0] if is_test and code(given[0]) == target.value else None


def _converts_first(choice: Node, target: cst.Name, body: list[Node], context: Context) -> bool:
    """As `if torch.is_tensor(v): v = v.item()` does at the top of a loop."""
    is_first = isinstance(body[0], cst.IndentedBlock) and body[0].body[0] is choice
    text = code(choice.body).strip() if isinstance(choice, cst.If) else ""
    return is_first and text == f"{target.value} = {target.value}.item()"


def _has_another_value(name: cst.Name, context: Context) -> bool:
    """Whether a mention outside the loop cannot see what the loop has left in the variable."""
    source = context.source
    loops = (each for each in source.ancestors(name) if isinstance(each, cst.For))
    is_of_another = any(name.value in [each.value for each in names_in(loop.target)] for loop in loops)
    return is_of_another or bool(source.assigned(name) or source.origin(name))


def _computed_first(
    loop: Loop, body: list[Node], reads: list[Read], context: Context
) -> tuple[list[Change], list[Expression]] | None:
    """Where each pass computes what it reads, a first loop computes it for all."""
    source = context.source
    targets = {name.value for name in names_in(loop.target)}
    passes = [each for part in body for each in walk(part)]
    if any(isinstance(each, _LEAVING) for each in passes) or (getattr(loop, "ifs", None) and len(reads) > 1):
        return None

    def can_be_first(read: Read) -> bool:
        within = (
            source.statement_of(read.node)
            if isinstance(loop, cst.For)
            else next(p for p in body if read.node in walk(p))
        )
        is_in_each_pass = not isinstance(within, cst.CompIf) and (
            not isinstance(loop, cst.For) or source.parent(within) is loop.body
        )
        return (
            is_in_each_pass
            and is_always_evaluated(read.node, within, source)
            and is_repeatable(read.tensor, context)
            and any(name.value in targets for name in names_in(read.tensor))
            and not rebinds(passes, [read.tensor], source)
        )

    if not (chosen := list(filter(can_be_first, reads))):
        return None
    tensors = {read.copy: read.tensor for read in chosen}
    names = {copy: context.new_name(f"{label(tensor)}_cpu") for copy, tensor in tensors.items()}
    changes: list[Change] = [renamed(read.tensor, names[read.copy]) for read in chosen]
    helper, target, items = context.helper(helpers.TO_HOST), one_line(loop.target), code(loop.iter)
    bare = target[1:-1] if isinstance(loop.target, cst.Tuple) and len(loop.target.elements) > 1 else target
    elsewhere = {
        name.value
        for part in body
        if not isinstance(part, cst.CompIf)
        for name in walk(part, lambda node: node in tensors.values())
        if isinstance(name, cst.Name)
    }

    if isinstance(loop, cst.CompFor) and len(chosen) == 1 and not elsewhere & targets:
        header = (
            cst.parse_expression(", ".join(names.values())),
            f"{helper}({as_written(chosen[0].tensor)} {code(loop).strip()})",
        )
    else:
        is_view = source.called(loop.iter) == "builtins.range" or method_call(loop.iter, ("items", "values"))
        of_a_module = method_call(loop.iter, _OF_A_MODULE)
        if not (
            (is_view and is_repeatable(loop.iter, context)) or (of_a_module and is_pure(of_a_module.receiver))
        ):
            if isinstance(loop, cst.CompFor):
                return None
            items = context.new_name("items")
            changes.append(Insert(loop, f"{items} = list({code(operand(loop.iter))})", before=True))
        if getattr(loop, "ifs", None):
            return None
        columns = ", ".join(
            f"{helper}({as_written(each)} for {bare} in {items})" for each in tensors.values()
        )
        header = cst.parse_expression(", ".join([target, *names.values()])), f"zip({items}, {columns})"

    def build(now: Now) -> Node:
        fields = {"ifs": ()} if isinstance(loop, cst.CompFor) else {}
        new: Node = now(loop).with_changes(target=header[0], iter=cst.parse_expression(header[1]), **fields)
        return new

    return [*changes, Replace(loop, build)], list(tensors.values())
