"""Constants that are built on the host and then uploaded."""

import libcst as cst

from syncbench._fix import helpers
from syncbench._fix.changes import (
    Change,
    Insert,
    Now,
    Replace,
    expression,
    replace,
    with_keyword,
    with_parentheses_of,
    without_keywords,
)
from syncbench._fix.effects import is_always_evaluated, is_only_read
from syncbench._fix.facts import NUMBERS
from syncbench._fix.inference import device_holder, fits_any_float, is_pageable
from syncbench._fix.rewrite import Context, Declined, Edit
from syncbench._fix.rewrites.uploads import uploaded
from syncbench._fix.source import FUNCTIONS, LOOPS
from syncbench._fix.syntax import (
    Expression,
    Node,
    arguments,
    code,
    is_pure,
    keywords,
    literal,
    method_call,
    number,
    walk,
)

# Not `linspace` or a fractional `arange`: a GPU rounds them otherwise, and `.long()` would magnify that.
_EXACT_FACTORIES = {f"torch.{name}" for name in ("arange", "empty", "eye", "full", "ones", "zeros")}
_EXACT_METHOD_NAMES = "bool flatten float half int long repeat reshape tril triu unsqueeze view"
_EXACT_METHODS = _EXACT_METHOD_NAMES.split()
"""Not `expand`, whose rows only the copy would part, and not `double`, which MPS lacks."""
_WIDE_DTYPES = {
    f"torch.{name}" for name in ("double", "float", "float32", "float64", "int", "int32", "int64", "long")
}
_FROM_DATA = ("torch.tensor", "torch.as_tensor")
_FILLED = "fills the number in on the device"
_FITS_ANY_DTYPE = 127
"""`torch.full` raises on a number that its dtype cannot hold, where `torch.tensor` gives infinity."""


def made_on_device(node: Node, context: Context) -> Edit | None:
    """`torch.arange(8).to(device)` becomes `torch.arange(8, device=device)`."""
    moved = method_call(node, ("to", "cuda"))
    if not moved or (given := arguments(moved.call, "device")) is None or given.keys() - {"device"}:
        return None
    device = given.get("device", cst.SimpleString('"cuda"'))
    if not (is_pure(device) and context.facts[device].are("device", "str", "int")):
        return None
    if small := _small_number(moved.receiver, context):
        changes = [_filled(small, f"{context.torch}.full", None)]
        changes.append(Replace(small, lambda now: with_keyword(now(small), "device", device)))
        return Edit(_FILLED, [*changes, replace(moved.call, "{made}", made=small)], moved=[device])
    factory = moved.receiver
    while not context.source.called(factory) and (step := method_call(factory, _EXACT_METHODS)):
        factory = step.receiver
    if not (isinstance(factory, cst.Call) and is_exact_factory(factory, context)):
        return None
    if factory is not moved.receiver and "dtype" in (keywords(factory) or ()):
        return None  # the device may lack a dtype that the tensor has only at first
    call = factory
    changes = [
        Replace(call, lambda now: with_keyword(now(call), "device", device)),
        replace(moved.call, "{made}", made=moved.receiver),
    ]
    return Edit("makes the constant on the device", changes, moved=[device])


def _small_number(node: Expression, context: Context) -> cst.Call | None:
    """As in `torch.tensor(0.5)`."""
    if not (isinstance(node, cst.Call) and context.source.called(node) in _FROM_DATA):
        return None
    given = arguments(node, "data") or {}
    is_plain = "data" in given and given.keys() <= {"data", "dtype"} and not node.args[0].keyword
    return node if is_plain and _is_small(given["data"], context, has_dtype="dtype" in given) else None


def _is_small(data: Expression, context: Context, *, has_dtype: bool) -> bool:
    if has_dtype:
        return (value := number(data)) is not None and 0 <= value <= _FITS_ANY_DTYPE
    return fits_any_float(data, context)


def loop_around(node: Node, context: Context) -> cst.For | cst.While | None:
    """The outermost loop of this function around `node`, if a constant may be made before it."""
    source, found = context.source, None
    for around in source.ancestors(node):
        modes = [source.called(each.item) for each in around.items] if isinstance(around, cst.With) else []
        if isinstance(around, (*FUNCTIONS, cst.ClassDef)) or "torch.inference_mode" in modes:
            break
        if isinstance(around, LOOPS) and around.body in source.ancestors(node):
            found = around
    return found


def _hoisted(call: cst.Call, given: dict[str, Expression], context: Context) -> Edit | None:
    """A constant that nothing can change is made once, before the loop."""
    source, loop = context.source, loop_around(call, context)
    if not (loop and literal(given["data"]) and "device" in given and "requires_grad" not in given):
        return None
    if any(source.called(each) == "torch.cuda.set_device" for each in walk(loop)):
        return None  # "cuda" then names another device in each pass
    for part in given.values():
        if not (literal(part) or source.full_name(part) or _is_fixed_in(part, loop, context)):
            return None
    is_sure = (
        is_always_evaluated(call, context.statement, source) and source.parent(context.statement) is loop.body
    )
    if not (is_sure and is_only_read(call, context)):
        return None
    name = context.new_name("constant")
    changes: list[Change] = [
        Insert(loop, f"{name} = {code(call)}", before=True),
        Replace(call, lambda _: cst.Name(name)),
    ]
    return Edit("makes the constant once, before the loop", changes, defers=True, moved=[call])


def _is_fixed_in(node: Expression, loop: Node, context: Context) -> bool:
    source = context.source
    if not (isinstance(node, cst.Name) and source.is_bound_at(node.value, loop)):
        return False
    bindings = [each for each in source.mentions(node) if not source.is_read(each)]
    return len(bindings) <= 1 and not any(loop in source.ancestors(each) for each in bindings)


def is_exact_factory(factory: cst.Call, context: Context) -> bool:
    """Whether the call gives the same values on any device, and names none."""
    name, options = context.source.called(factory), keywords(factory)
    if name not in _EXACT_FACTORIES or options is None:
        return False
    if options.keys() & {"device", "out", "pin_memory", "requires_grad"}:
        return False
    if name == "torch.full" and "dtype" in options:
        given = arguments(factory, "size", "fill_value") or {}
        return "fill_value" in given and fits_any_float(given["fill_value"], context)
    if name != "torch.arange":
        return True
    bounds = (argument.value for argument in factory.args if argument.value is not options.get("dtype"))
    is_wide = "dtype" not in options or context.source.full_name(options["dtype"]) in _WIDE_DTYPES
    return is_wide and all(context.facts[bound].are("int") for bound in bounds)


def from_python_data(node: Node, context: Context) -> Edit | None:
    """`torch.tensor(data, device=device)` becomes `torch.full` for a small number, or else does not block."""
    like = method_call(node, ["new_tensor"])
    if not (isinstance(node, cst.Call) and context.facts[node].are("tensor", on_device=True)):
        return None
    if not like and context.source.called(node) not in _FROM_DATA:
        return None
    given = arguments(node, "data")
    if not given or given.keys() - {"data", "dtype", "device", "requires_grad"} or node.args[0].keyword:
        return None
    data = context.facts[given["data"]]
    is_python = data.are(*NUMBERS, "list", "tuple", "range", "array")
    if not (is_python or data.are("tensor", on_device=False, pinned=False, requires_grad=False)):
        return None
    if _is_small(given["data"], context, has_dtype=bool(like) or "dtype" in given):
        function = "{like}.new_full" if like else f"{context.torch}.full"
        return Edit(_FILLED, [_filled(node, function, like and like.receiver)])
    if not like and (edit := _hoisted(node, given, context)):
        return edit
    if True in context.facts[node].each("large"):
        raise Declined(
            "over 1 MiB of Python data would stall in the driver; build the tensor once, or pin it"
        )
    if like:
        if given.keys() != {"data"} or not is_pure(like.receiver):
            return None
        host = f"{context.torch}.tensor({{data}}, dtype={{like}}.dtype)"
        template = f"{host}.to({{like}}.device, non_blocking={{like}}.is_cuda)"
        change = replace(node, template, data=given["data"], like=like.receiver)
    elif "device" in given:
        change = _uploaded(node, given, context)
    else:
        return None
    return Edit("builds the tensor on the host, and uploads it without blocking", [change])


def beside_the_condition(node: Node, context: Context) -> Edit | None:
    """`torch.where(mask, x, torch.tensor(0.0))` uploads its host scalar, which arithmetic would not."""
    if not isinstance(node, cst.Call) or context.source.called(node) != "torch.where":
        return None
    operands, facts = [argument.value for argument in node.args], context.facts
    scalars = [each for each in operands if facts[each].are("tensor", on_device=False, ndim=0, pinned=False)]
    on_device = (each for each in operands if facts[each].are("tensor", on_device=True))
    holder = next(filter(None, (device_holder(each, context) for each in on_device)), None)
    if not (scalars and holder):
        return None
    template = f"{context.helper(helpers.TO_DEVICE)}({{scalar}}, {code(holder)}.device)"
    return Edit("uploads the scalar without blocking", [replace(s, template, scalar=s) for s in scalars])


def _filled(call: cst.Call, function: str, like: Expression | None) -> Replace:
    def build(now: Now) -> Node:
        name = expression(function, **({"like": now(like)} if like else {}))
        old: cst.Call = now(call)
        return old.with_changes(func=name, args=[cst.Arg(cst.Tuple([])), *old.args])

    return Replace(call, build)


def _uploaded(call: cst.Call, given: dict[str, Expression], context: Context) -> Replace:
    is_copy = context.source.called(call) == "torch.tensor"  # `as_tensor` may share pinned memory
    is_own = is_copy or is_pageable(given["data"], context)
    template = uploaded("{host}", given["device"], context, is_pageable=is_own)
    if "requires_grad" in given:  # after the upload, so that the result is still a leaf
        template += (
            ".requires_grad_()" if literal(given["requires_grad"]) else ".requires_grad_({requires_grad})"
        )

    def build(now: Now) -> Node:
        host = without_keywords(now(call), "device", "requires_grad").with_changes(lpar=(), rpar=())
        parts = {name: now(part) for name, part in given.items()}
        return with_parentheses_of(call, expression(template, host=host, **parts))

    return Replace(call, build)
