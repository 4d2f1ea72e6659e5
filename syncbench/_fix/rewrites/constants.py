"""Constants that are built on the host and then uploaded."""

import libcst as cst

from syncbench._fix.changes import (
    Now,
    Replace,
    expression,
    replace,
    with_keyword,
    with_parentheses_of,
    without_keywords,
)
from syncbench._fix.facts import NUMBERS
from syncbench._fix.rewrite import Context, Declined, Edit
from syncbench._fix.syntax import (
    Expression,
    Node,
    arguments,
    is_pure,
    keywords,
    literal,
    method_call,
    number,
    walk,
)

# Not `linspace` or a fractional `arange`: a GPU rounds them otherwise, and `.long()` would magnify that.
_EXACT_FACTORIES = {f"torch.{name}" for name in ("arange", "empty", "eye", "full", "ones", "zeros")}
_EXACT_METHOD_NAMES = "bool double expand flatten float half int long repeat reshape tril triu unsqueeze view"
_EXACT_METHODS = _EXACT_METHOD_NAMES.split()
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
    factory = moved.receiver
    while not context.source.called(factory) and (step := method_call(factory, _EXACT_METHODS)):
        factory = step.receiver
    if not (isinstance(factory, cst.Call) and _is_exact(factory, context)):
        return None
    call = factory
    changes = [
        Replace(call, lambda now: with_keyword(now(call), "device", device)),
        replace(moved.call, "{made}", made=moved.receiver),
    ]
    return Edit("makes the constant on the device", changes)


def _is_exact(factory: cst.Call, context: Context) -> bool:
    name, options = context.source.called(factory), keywords(factory)
    if name not in _EXACT_FACTORIES or options is None:
        return False
    if options.keys() & {"device", "out", "pin_memory", "requires_grad"}:
        return False
    if name != "torch.arange":
        return True
    bounds = (argument.value for argument in factory.args if argument.value is not options.get("dtype"))
    is_wide = context.facts[factory].each("dtype") <= {"int32", "int64", "float32", "float64"}
    return is_wide and all(context.facts[bound].are("int") for bound in bounds)


def from_python_data(node: Node, context: Context) -> Edit | None:
    """`torch.tensor(data, device=device)` becomes `torch.full` for a small number, or else does not block."""
    like = method_call(node, ["new_tensor"])
    if not (isinstance(node, cst.Call) and context.facts[node].are("tensor", on_device=True)):
        return None
    if not like and context.source.called(node) not in ("torch.tensor", "torch.as_tensor"):
        return None
    given = arguments(node, "data")
    if not given or given.keys() - {"data", "dtype", "device", "requires_grad"} or node.args[0].keyword:
        return None
    data = context.facts[given["data"]]
    is_python = data.are(*NUMBERS, "list", "tuple", "range", "array") and "Tensor" not in data.each("dtype")
    if not (is_python or data.are("tensor", on_device=False, pinned=False, requires_grad=False)):
        return None
    value = number(given["data"])
    may_be_unsigned = like or "dtype" in given
    if value is not None and (0 if may_be_unsigned else -_FITS_ANY_DTYPE) <= value <= _FITS_ANY_DTYPE:
        function = "{like}.new_full" if like else f"{context.torch}.full"
        return Edit("fills the number in on the device", [_filled(node, function, like and like.receiver)])
    if True in context.facts[node].each("large"):
        raise Declined(
            "over 1 MiB of Python data would stall in the driver; build the tensor once, or pin it"
        )
    if like:
        if given.keys() != {"data"} or not is_pure(like.receiver):
            return None
        template = (
            f"{context.torch}.tensor({{data}}, dtype={{like}}.dtype).to({{like}}.device, non_blocking=True)"
        )
        change = replace(node, template, data=given["data"], like=like.receiver)
    elif "device" in given:
        change = _uploaded(node, given)
    else:
        return None
    return Edit("builds the tensor on the host, and uploads it without blocking", [change])


def beside_the_condition(node: Node, context: Context) -> Edit | None:
    """`torch.where(mask, x, torch.tensor(0.0))` uploads its host scalar, which arithmetic would not."""
    if not isinstance(node, cst.Call) or context.source.called(node) != "torch.where":
        return None
    operands, facts = [argument.value for argument in node.args], context.facts
    scalars = [each for each in operands if facts[each].are("tensor", on_device=False, ndim=0, pinned=False)]
    parts = (part for part in walk(node) if isinstance(part, cst.Name))
    on_device = next((part for part in parts if facts[part].are("tensor", on_device=True)), None)
    if not (scalars and on_device):
        return None
    template = f"{{scalar}}.to({on_device.value}.device, non_blocking=True)"
    return Edit("uploads the scalar without blocking", [replace(s, template, scalar=s) for s in scalars])


def _filled(call: cst.Call, function: str, like: Expression | None) -> Replace:
    def build(now: Now) -> Node:
        name = expression(function, **({"like": now(like)} if like else {}))
        old: cst.Call = now(call)
        return old.with_changes(func=name, args=[cst.Arg(cst.Tuple([])), *old.args])

    return Replace(call, build)


def _uploaded(call: cst.Call, given: dict[str, Expression]) -> Replace:
    template = "{host}.to({device}, non_blocking=True)"
    if "requires_grad" in given:  # after the upload, so that the result is still a leaf
        template += (
            ".requires_grad_()" if literal(given["requires_grad"]) else ".requires_grad_({requires_grad})"
        )

    def build(now: Now) -> Node:
        host = without_keywords(now(call), "device", "requires_grad").with_changes(lpar=(), rpar=())
        parts = {name: now(part) for name, part in given.items()}
        return with_parentheses_of(call, expression(template, host=host, **parts))

    return Replace(call, build)
