"""Blocking uploads of tensors.

An upload need not block if it goes to CUDA, and its source is pageable or is never written again. CUDA sets
pageable memory aside before the call returns. MPS does not, and a download must be waited for.
"""

import libcst as cst

from syncbench._fix import helpers
from syncbench._fix.changes import Change, Replace, replace, set_keyword
from syncbench._fix.facts import Seen
from syncbench._fix.inference import cuda_test, is_pageable, of_every_value
from syncbench._fix.rewrite import Context, Declined, Edit
from syncbench._fix.rewrites.loaders import LOADERS, holds_host_data, loader_of, pinning
from syncbench._fix.syntax import Expression, MethodCall, Node, code, is_pure, keywords, method_call

_SUMMARY = "uploads without blocking"
_FROM_A_LOADER = f"{_SUMMARY}, from a loader that pins its batches"
_LEFT_ALONE = "nothing writes to the pinned source until the copy is over"
_ONLY_READ = ("to", "cuda", "shape", "size", "dtype", "numel")


def non_blocking(node: Node, context: Context) -> Edit | None:
    """`x.to(device)` gains `non_blocking=`, with a test of whatever the code leaves open."""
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
    device = moved.receiver if moved.name == "copy_" else _destination(moved)
    to_cuda = "True" if moved.name == "cuda" else cuda_test(device, context) if device else None

    if to_cuda and (loader := loader_of(host, context)):
        pins = pinning([loader]) if holds_host_data(loader, context) else None
        if pins or not any(value.large and not value.pinned for value in seen):
            return Edit(_FROM_A_LOADER if pins else _SUMMARY, [*(pins or ()), *_flagged(moved, to_cuda)])
    if True in seen.each("pinned"):
        if _is_visibly_written(host, context):
            raise Declined("the pinned source may be written again while a `non_blocking` copy is reading it")
        condition = "" if _is_private_pinned_copy(host, context) else _LEFT_ALONE
        return Edit(_SUMMARY, _flagged(moved, to_cuda), condition) if to_cuda else None
    if True in seen.each("large"):
        return _pinned_first(moved, host, to_cuda, seen, context) if to_cuda else None
    if to_cuda and is_pageable(host, context):
        return Edit(_SUMMARY, _flagged(moved, to_cuda))
    return _tested_at_run_time(moved, host, device, to_cuda, context)


def _tested_at_run_time(
    moved: MethodCall, host: Expression, device: Expression | None, to_cuda: str | None, context: Context
) -> Edit | None:
    """Another caller's source may be pinned. One test reads well in place, and two are left to a helper."""
    is_named = isinstance(host, cst.Name | cst.Attribute | cst.Subscript) and is_pure(host)
    if moved.name == "cuda" and not moved.call.args:
        device = cst.SimpleString('"cuda"')
    elif not (moved.name == "to" and len(moved.call.args) == 1):
        device = None
    if device and context.facts[device].are("device", "str") and not (is_named and to_cuda == "True"):
        template = f"{context.helper(helpers.TO_DEVICE)}({{host}}, {code(device)})"
        return Edit(_SUMMARY, [replace(moved.call, template, host=host)], moved=[device])
    if not (to_cuda and is_named):
        return None
    tests = [to_cuda] * (to_cuda != "True") + [f"not {code(host)}.is_pinned()"]
    return Edit(_SUMMARY, _flagged(moved, " and ".join(tests)))


def _flagged(moved: MethodCall, flag: str) -> list[Change]:
    changes: list[Change] = [set_keyword(moved.call, "non_blocking", flag)]
    if moved.name == "type_as":
        method = moved.call.func
        changes.append(Replace(method, lambda now: now(method).with_changes(attr=cst.Name("to"))))
    return changes


def _destination(moved: MethodCall) -> Expression | None:
    first = next((argument.value for argument in moved.call.args if not argument.keyword), None)
    return (keywords(moved.call) or {}).get("device", first)


def _pinned_first(moved: MethodCall, host: Expression, to_cuda: str, seen: Seen, context: Context) -> Edit:
    """For a source so large that its copy would stall in the driver."""
    made = [context.maker(made_at, LOADERS) for made_at in seen.each("made_at")]
    if all(made) and (pins := pinning([each[0] for each in made if each])):
        condition = f"the loader's data are never on a device already, and {_LEFT_ALONE}"
        return Edit(_FROM_A_LOADER, [*pins, *_flagged(moved, to_cuda)], condition)
    if to_cuda != "True":  # `pin_memory()` raises on a machine without a GPU
        raise Declined("over 1 MiB of pageable memory would stall in the driver; pin it where it is made")
    changes = [replace(host, "{host}.pin_memory()", host=host), *_flagged(moved, to_cuda)]
    condition = "" if is_pageable(host, context) else "the source is never pinned already, nor on a device"
    return Edit("pins the tensor, and uploads it without blocking", changes, condition)


def _is_visibly_written(host: Expression, context: Context) -> bool:
    """In `x = x.to(device)` the name goes on to the copy, so later writes do not reach the source."""
    source = context.source
    mentions = source.mentions(host) if isinstance(host, cst.Name) else []
    if any(source.statement_of(each) is context.statement and not source.is_read(each) for each in mentions):
        return False
    return any(map(source.is_written, mentions))


def _is_private_pinned_copy(node: Expression, context: Context) -> bool:
    """`pin_memory()` of a tensor that is pinned already gives that very tensor, which others may write to."""
    if pinned := method_call(node, ["pin_memory"]):
        is_shared = isinstance(parent := context.source.parent(node), cst.Assign) and len(parent.targets) > 1
        return not is_shared and is_pageable(pinned.receiver, context)
    source = context.source
    if not (isinstance(node, cst.Name) and context.is_private(node)):
        return False
    uses = (source.parent(name) for name in source.mentions(node) if source.is_read(name))
    is_only_read = all(isinstance(use, cst.Attribute) and use.attr.value in _ONLY_READ for use in uses)
    return is_only_read and of_every_value(node, context, _is_private_pinned_copy)


def uploaded(host: str, device: Expression, context: Context, *, is_pageable: bool) -> str:
    """A template that sends the new tensor `host` to `{device}`."""
    to_cuda = cuda_test(device, context)
    if to_cuda and is_pageable:
        return f"{host}.to({{device}}, non_blocking={to_cuda})"
    return f"{context.helper(helpers.TO_DEVICE)}({host}, {{device}})"
