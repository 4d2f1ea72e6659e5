"""Blocking uploads of tensors."""

import libcst as cst

from syncbench._fix.changes import Change, Replace, replace, set_keyword
from syncbench._fix.facts import Seen
from syncbench._fix.rewrite import Context, Declined, Edit
from syncbench._fix.source import Source
from syncbench._fix.syntax import (
    Expression,
    MethodCall,
    Node,
    code,
    is_pure,
    keywords,
    literal,
    method_call,
    walk,
)

_LOADERS = ("torch.utils.data.DataLoader", "torch.utils.data.dataloader.DataLoader")
_ONLY_READ = ("to", "cuda", "shape", "size", "dtype", "numel")


def non_blocking(node: Node, context: Context) -> Edit | None:
    """`x.to(device)` gains `non_blocking=True`, and the loader of `x` gains `pin_memory=True`.

    CUDA copies pageable memory aside before the call returns, so only a pinned source can race.
    """
    moved = method_call(node, ("to", "cuda", "type_as", "copy_"))
    if (
        not moved
        or (options := keywords(moved.call)) is None
        or (moved.name == "copy_" and not moved.call.args)
    ):
        return None
    host = moved.call.args[0].value if moved.name == "copy_" else moved.receiver
    seen = context.facts[host]
    if not (seen.are("tensor") and False in seen.each("on_device")):
        return None
    if not context.facts[moved.call].are("tensor", on_device=True):
        return None
    if "non_blocking" in options or any(context.facts[arg.value].are("bool") for arg in moved.call.args):
        raise Declined("the code itself chooses whether this copy blocks")
    seen = Seen(value for value in seen if not value.on_device)
    if True in seen.each("pinned") and not _is_left_alone(host, seen, context.source):
        raise Declined("the pinned source may be written again while a `non_blocking` copy is reading it")

    pinning = _pinned_loaders(seen, context) if _is_left_alone(host, seen, context.source) else []
    summary = "uploads without blocking" + ", from a loader that pins its batches" * bool(pinning)
    if not pinning and any(value.large and not value.pinned for value in seen):
        if not _surely_goes_to_cuda(moved, context.source):
            raise Declined("over 1 MiB of pageable memory would stall in the driver; pin it where it is made")
        pinning = [replace(host, "{host}.pin_memory()", host=host)]
        summary = "pins the tensor, and uploads it without blocking"
    changes = [*pinning, set_keyword(moved.call, "non_blocking", _flag(moved, host, context))]
    if moved.name == "type_as":
        method = moved.call.func
        changes.append(Replace(method, lambda now: now(method).with_changes(attr=cst.Name("to"))))
    return Edit(summary, changes)


def _is_left_alone(host: Expression, seen: Seen, source: Source) -> bool:
    """Whether nothing writes to the tensor after its upload."""
    if seen.are("tensor", from_loader=True):
        return not (isinstance(host, cst.Name) and _is_written_later(host, source))
    if pinned := method_call(host, ["pin_memory"]):
        return not isinstance(pinned.receiver, cst.Name) or not _is_written_later(pinned.receiver, source)
    origin = source.origin(host) if isinstance(host, cst.Name) else None
    if not (isinstance(host, cst.Name) and origin and isinstance(origin.value, cst.Call)):
        return False
    is_new = method_call(origin.value, ["pin_memory"]) or source.called(origin.value).startswith("torch.")
    uses = (source.parent(name) for name in source.mentions(host) if source.is_read(name))
    return bool(is_new) and all(
        isinstance(use, cst.Attribute) and use.attr.value in _ONLY_READ for use in uses
    )


def _is_written_later(name: cst.Name, source: Source) -> bool:
    """In `x = x.to(device)` the name goes on to the copy, so later writes do not reach the source."""
    statement = source.statement_of(name)
    mentions = source.mentions(name)
    if any(source.statement_of(each) is statement and not source.is_read(each) for each in mentions):
        return False
    return any(source.is_written(each) and source.start(each) > source.start(name) for each in mentions)


def _pinned_loaders(seen: Seen, context: Context) -> list[Change]:
    """Empty unless every pageable value comes from a loader that can be changed."""
    changes: list[Change] = []
    for made_at in {value.made_at for value in seen if not value.pinned}:
        made = context.maker(made_at, _LOADERS)
        options = keywords(made[0]) if made else None
        if (
            not made
            or options is None
            or ("pin_memory" in options and literal(options["pin_memory"]) is not False)
        ):
            return []
        changes.append(set_keyword(made[0], "pin_memory", "True"))
    return changes


def _destination(moved: MethodCall) -> Expression | None:
    first = next((argument.value for argument in moved.call.args if not argument.keyword), None)
    return (keywords(moved.call) or {}).get("device", first)


def _surely_goes_to_cuda(moved: MethodCall, source: Source) -> bool:
    """`pin_memory()` raises on a machine without a GPU, where `device` may have become the CPU."""
    device = _destination(moved)
    if isinstance(device, cst.Name) and (origin := source.origin(device)) and origin.item is None:
        device = origin.value
    if isinstance(device, cst.Call) and source.called(device) == "torch.device" and device.args:
        device = device.args[0].value
    return moved.name == "cuda" or (moved.name == "to" and str(literal(device)).startswith("cuda"))


def _flag(moved: MethodCall, host: Expression, context: Context) -> str:
    """A helper that is told its device may also be used for downloads, and those must go on blocking."""
    source, device = context.source, _destination(moved)
    if moved.name != "to" or device is None or not source.is_parameter(device):
        return "True"
    loops = (node for node in source.ancestors(host) if isinstance(node, cst.For))
    parts = (part for loop in loops for part in walk(loop.iter) if isinstance(part, Expression))
    if any(context.facts[part].are("loader") for part in parts):
        return "True"
    is_named = isinstance(host, cst.Name | cst.Attribute | cst.Subscript) and is_pure(host)
    return f"{code(host)}.is_cpu" if is_named else "True"
