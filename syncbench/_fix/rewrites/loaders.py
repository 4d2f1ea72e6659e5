"""Batches that come straight from a `DataLoader`, and that nothing writes to while they are on the host."""

from collections.abc import Iterable

import libcst as cst

from syncbench._fix.changes import Change, set_keyword
from syncbench._fix.inference import of_every_value
from syncbench._fix.rewrite import Context
from syncbench._fix.syntax import Expression, Node, keywords, literal, method_call, names_in

LOADERS = ("torch.utils.data.DataLoader", "torch.utils.data.dataloader.DataLoader")
_FACTORIES = {
    f"torch.{name}" for name in ("arange", "from_numpy", "ones", "rand", "randint", "randn", "zeros")
}
_WRAPPERS = ("builtins.enumerate", "tqdm.tqdm", "tqdm.auto.tqdm")
_ONLY_READ = ("to", "cuda", "shape", "size", "dtype", "ndim", "numel")


def loader_of(part: Expression, context: Context) -> cst.Call | None:
    """The call that builds the loader of which `part` is a batch, or a part of one.

    Only the default collation is sure to give new memory for each batch.
    """
    source = context.source
    if isinstance(part, cst.Subscript):
        return loader_of(part.value, context)
    if entries := method_call(part, ("items", "values")):
        return loader_of(entries.receiver, context)
    if not isinstance(part, cst.Name):
        return None
    if origin := source.origin(part):
        return loader_of(origin.value, context)
    for around in source.ancestors(part):
        loop = around.for_in if isinstance(around, cst.BaseComp) else around
        if isinstance(loop, cst.For | cst.CompFor) and part not in names_in(loop.iter):
            targets = [name for name in names_in(loop.target) if name.value == part.value]
            if targets and _is_first_value(part, around, context):
                made = _built(loop.iter, context)
                if made and all(
                    _is_only_uploaded(name, loop, context) for name in _batch_names(loop, context)
                ):
                    return made
                return None if made else loader_of(loop.iter, context)
    return None


def _batch_names(loop: cst.For | cst.CompFor, context: Context) -> list[cst.Name]:
    is_counted = context.source.called(loop.iter) == "builtins.enumerate" and isinstance(
        loop.target, cst.Tuple
    )
    return names_in(loop.target)[is_counted:]


def _is_first_value(name: cst.Name, loop: Node, context: Context) -> bool:
    """Whether no assignment in the loop comes between its target and `name`."""
    source = context.source
    inside = (each for each in source.mentions(name) if loop in source.ancestors(each))
    rebound = (source.statement_of(each) for each in inside if not source.is_read(each))
    return all(each is loop or source.end(each) > source.start(name) for each in rebound)


def _built(node: Expression, context: Context) -> cst.Call | None:
    source = context.source
    if isinstance(node, cst.Name):
        values = source.values(node) or []
        return (
            _built(values[0], context) if len(values) == 1 and not isinstance(values[0], cst.Name) else None
        )
    if not isinstance(node, cst.Call):
        return None
    if source.called(node) in _WRAPPERS and node.args:
        return _built(node.args[0].value, context)
    options = keywords(node)
    if (
        source.called(node) not in LOADERS
        or options is None
        or "collate_fn" in options
        or len(node.args) - len(options) > 3
    ):
        return None
    is_unbatched = any(
        isinstance(a.value, cst.Name) and a.value.value == "None"
        for a in node.args
        if not a.keyword or a.keyword.value == "batch_size"
    )
    return None if is_unbatched else node


def _is_only_uploaded(target: cst.Name, loop: Node, context: Context) -> bool:
    """Follows the batch into the variables that take it, up to where its name goes on to something else."""
    source = context.source
    mentions = source.mentions(target)
    if any(source.function_of(each) is not source.function_of(target) for each in mentions):
        return False
    is_in_comprehension = any(isinstance(each, cst.CompFor) for each in source.ancestors(target))
    made = next((a for a in source.ancestors(target) if isinstance(a, cst.BaseSmallStatement)), target)
    later = [each for each in mentions if is_in_comprehension or source.start(each) > source.end(made)]
    block = getattr(loop, "body", None)
    rebound = [
        s
        for each in later
        if source.assigned(each) and source.parent(s := source.statement_of(each)) is block
    ]
    if rebound:
        later = [each for each in later if source.start(each) < source.end(rebound[0])]
    return all(
        _is_harmless(each, loop, context) for each in later if source.is_read(each) or source.is_written(each)
    )


def _is_harmless(use: Expression, loop: Node, context: Context) -> bool:
    source = context.source
    parent = source.parent(use)
    if context.facts[use].are("bool", "int", "float", "str"):
        return True
    if isinstance(parent, cst.Subscript) and parent.value is use:
        return source.is_read(parent) and _is_harmless(parent, loop, context)
    if isinstance(parent, cst.Attribute):
        entries = method_call(source.parent(parent), ("items", "values"))
        return _is_harmless(entries.call, loop, context) if entries else parent.attr.value in _ONLY_READ
    if isinstance(parent, cst.Element):  # as in `x, y = batch[0], batch[1]`
        return _is_harmless(cst.ensure_type(source.parent(parent), Expression), loop, context)  # type: ignore[type-abstract]
    if isinstance(parent, cst.Assign | cst.CompFor):
        targets = [t.target for t in parent.targets] if isinstance(parent, cst.Assign) else [parent.target]
        names = [name for target in targets for name in names_in(target)]
        return all(not source.is_read(name) and _is_only_uploaded(name, loop, context) for name in names)
    return isinstance(parent, cst.Arg) and source.called(source.parent(parent)) == "builtins.len"


def holds_host_data(node: Expression, context: Context) -> bool:
    """Of a loader, a data set or a tensor. A loader that pins raises on tensors that are on a device."""
    if not isinstance(node, cst.Call):
        return of_every_value(node, context, holds_host_data)
    name, options = context.source.called(node), keywords(node)
    if options is None:
        return False
    if name in (*LOADERS, "torch.utils.data.Subset"):
        return holds_host_data(options.get("dataset") or node.args[0].value, context)
    if name == "torch.utils.data.TensorDataset":
        return all(holds_host_data(each.value, context) for each in node.args)
    return name.startswith("torchvision.datasets.") or (name in _FACTORIES and "device" not in options)


def pinning(loaders: Iterable[cst.Call]) -> list[Change] | None:
    """What makes them pin their batches. None if `**` may hide whether one of them does."""
    changes: list[Change] = []
    for call in loaders:
        if (options := keywords(call)) is None:
            return None
        if "pin_memory" not in options or literal(options["pin_memory"]) is False:
            changes.append(set_keyword(call, "pin_memory", "True"))
    return changes
