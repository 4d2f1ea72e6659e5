"""What the code itself shows about a value, whatever the caller and the input. In doubt, nothing."""

import math
from collections.abc import Callable

import libcst as cst

from syncbench._fix.rewrite import Context
from syncbench._fix.syntax import (
    Expression,
    Node,
    arguments,
    code,
    is_pure,
    keywords,
    literal,
    method_call,
    names_in,
    number,
    one_line,
    operand,
    walk,
)

_ALLOCATORS = """
    arange bernoulli cat empty empty_like eye full full_like linspace multinomial normal ones ones_like rand
    rand_like randint randn randn_like randperm stack tensor tril triu where zeros zeros_like
    BoolTensor ByteTensor DoubleTensor FloatTensor IntTensor LongTensor
"""
_NEW_TENSORS = frozenset(f"torch.{name}" for name in _ALLOCATORS.split())
_NEW_ARRAYS = frozenset(f"numpy.{name}" for name in ("arange", "array", "concatenate", "stack", "zeros"))
_COMPUTING_NAMES = """
    abs all any argmax argmin clamp clone count_nonzero exp log max mean min norm pow prod sqrt square std sum
    topk var
"""
_COMPUTING = frozenset(_COMPUTING_NAMES.split())
_VIEW_NAMES = """
    bool contiguous detach double expand flatten float half int long permute repeat reshape squeeze t to
    transpose tril triu unsqueeze view
"""
_VIEWS = frozenset(_VIEW_NAMES.split())
_TEST_NAMES = "eq ge gt isfinite isinf isnan le logical_and logical_not logical_or lt ne"
_TESTS = frozenset(_TEST_NAMES.split())
_KEEP_THE_TYPE = ("clone", "contiguous", "cuda", "detach", "flatten", "reshape", "squeeze", "unsqueeze")
_BITWISE = (cst.BitAnd, cst.BitOr, cst.BitXor)
_INFINITIES = ("math.inf", "numpy.inf", "torch.inf")
_TYPE_TESTS = ("builtins.isinstance", "torch.is_tensor")
_LARGEST_HALF = 65504


def of_every_value(name: Expression, context: Context, test: Callable[[Expression, Context], bool]) -> bool:
    """Whether `name` is a variable, and all that it may hold passes the test."""
    values = context.source.values(name) if isinstance(name, cst.Name) else None
    if not values or name in context.followed:
        return False
    context.followed.add(name)
    try:
        return all(test(value, context) for value in values)
    finally:
        context.followed.remove(name)


def may_be_none(node: Expression, context: Context) -> bool:
    """Whether the code provides for None in a variable or an attribute, though the run may have met none."""
    source = context.source
    if isinstance(node, cst.Name):
        mentions: list[Expression] = list(source.mentions(node))
    elif isinstance(node, cst.Attribute):
        attributes = (each for each in walk(source.module) if isinstance(each, cst.Attribute))
        mentions = [each for each in attributes if each.attr.value == node.attr.value]
    else:
        return False
    for each in mentions:
        parent, origin = source.parent(each), source.assigned(each)
        beside: list[Node | None] = [origin and origin.value, getattr(parent, "default", None)]
        beside += [test.comparator for test in getattr(parent, "comparisons", ())]
        annotation = getattr(parent, "annotation", None)
        if any(part and code(part) == "None" for part in beside) or (
            annotation and {"None", "Optional"} & {name.value for name in names_in(annotation)}
        ):
            return True
    return False


def may_be_an_array(name: cst.Name, context: Context) -> bool:
    """Whether the code provides for a NumPy array in a variable that held a tensor in the run."""
    source = context.source
    mentions = source.mentions(name)
    calls = (source.parent(each) for each in map(source.parent, mentions) if isinstance(each, cst.Arg))
    choices = [source.parent(call) for call in calls if source.called(call) in _TYPE_TESTS]
    if any(choice in source.ancestors(name) for choice in choices):
        return False
    sure = source.origin(name)
    if values := [origin.value for origin in ([sure] if sure else map(source.assigned, mentions)) if origin]:
        arms = (arm for v in values for arm in ((v.body, v.orelse) if isinstance(v, cst.IfExp) else [v]))
        return any(source.called(arm).startswith("numpy.") for arm in arms)
    annotations = (getattr(source.parent(each), "annotation", None) for each in mentions)
    is_declared = any("ndarray" in code(each.annotation).lower() for each in annotations if each)
    return is_declared or any(getattr(choice, "orelse", None) for choice in choices)


def is_sure_to_exist(node: Expression, context: Context) -> bool:
    """Whether it is a variable, or an attribute of one, that can be used where no test guards it."""
    if isinstance(node, cst.Attribute):
        is_found = is_sure_to_exist(node.value, context)
    else:
        is_found = isinstance(node, cst.Name) and context.source.is_bound_at(node.value, context.statement)
    return is_found and not may_be_none(node, context)


def is_mask(node: Expression, context: Context) -> bool:
    """Whether a tensor's dtype is bool."""
    if isinstance(node, cst.Comparison):
        return True
    if isinstance(node, cst.UnaryOperation):
        return isinstance(node.operator, cst.BitInvert) and is_mask(node.expression, context)
    if isinstance(node, cst.BinaryOperation):
        sides = node.left, node.right
        return isinstance(node.operator, _BITWISE) and all(is_mask(side, context) for side in sides)
    if isinstance(node, cst.Subscript):
        return context.facts[node.value].are("tensor") and is_mask(node.value, context)
    if not isinstance(node, cst.Call):
        return of_every_value(node, context, is_mask)
    dtype = (keywords(node) or {}).get("dtype")
    if context.source.called(node) in _NEW_TENSORS:
        return dtype is not None and context.source.full_name(dtype) == "torch.bool"
    if kept := method_call(node, _KEEP_THE_TYPE):
        return is_mask(kept.receiver, context)
    return context.operator(node) in {*_TESTS, "all", "any", "bool"}


def is_count(node: Expression, context: Context) -> bool:
    """Whether it is a number of elements. No program visits enough of those for their sum to overflow."""
    if context.operator(node) == "count_nonzero" or is_mask(node, context):
        return True
    if not (summed := context.operands(node, "sum")) or len(summed) > 1:
        return of_every_value(node, context, is_count)
    cast = method_call(summed["input"], ("int", "long"))
    return is_mask(cast.receiver if cast else summed["input"], context)


def has_the_shape_of(mask: Expression, values: Expression, context: Context) -> bool:
    """Whether `mask` was computed from `values` alone, element by element, so that it has its device too."""
    source = context.source
    if one_line(mask) == one_line(values):
        same_line = source.statement_of(mask) is source.statement_of(values)
        is_current = same_line or (isinstance(mask, cst.Name) and source.is_unchanged(mask, until=values))
        return is_current and is_pure(values)
    parts: list[Expression] = []
    if isinstance(mask, cst.Name) and (origin := source.origin(mask)) and origin.item is None:
        parts = [origin.value]
    elif isinstance(mask, cst.Comparison):
        parts = [mask.left, *(each.comparator for each in mask.comparisons)]
    elif isinstance(mask, cst.UnaryOperation):
        parts = [mask.expression]
    elif isinstance(mask, cst.BinaryOperation) and not isinstance(mask.operator, cst.MatrixMultiply):
        parts = [mask.left, mask.right]
    elif (name := context.operator(mask)) in {*_TESTS, "abs"}:
        parts = list((context.operands(mask, name, "other") or {}).values())
    tensors = [part for part in parts if not context.facts[part].are("bool", "int", "float")]
    return bool(tensors) and all(has_the_shape_of(part, values, context) for part in tensors)


def is_new(node: Expression, context: Context) -> bool:
    """Whether the expression makes a tensor that nothing else refers to."""
    if isinstance(node, cst.BinaryOperation | cst.Comparison):
        return True
    if isinstance(node, cst.UnaryOperation):
        return not isinstance(node.operator, cst.Plus)
    if isinstance(node, cst.Call) and "out" in (keywords(node) or ()):
        return False
    if context.source.called(node) in _NEW_TENSORS or context.operator(node) in _COMPUTING | _TESTS:
        return True
    return (view := method_call(node, _VIEWS)) is not None and is_new(view.receiver, context)


def is_pageable(node: Expression, context: Context) -> bool:
    """Whether the memory of a tensor, or of one that shares it with this data, cannot be pinned."""
    if isinstance(node, cst.Name):
        return of_every_value(node, context, is_pageable)
    if isinstance(node, cst.List | cst.Tuple | cst.ListComp) or literal(node) is not None:
        return True
    if isinstance(node, cst.Subscript):
        return context.facts[node.value].are("tensor", "array") and is_pageable(node.value, context)
    if isinstance(node, cst.Call):
        name, options = context.source.called(node), keywords(node)
        if options is None or options.keys() & {"pin_memory", "non_blocking", "copy"}:
            return False
        if name in ("torch.as_tensor", "torch.from_numpy"):
            return bool(node.args) and is_pageable(node.args[0].value, context)
        if name in _NEW_ARRAYS or name in ("builtins.float", "builtins.int", "builtins.len"):
            return True
        if name.endswith("Tensor"):  # `FloatTensor(array)` may share its memory
            return all(is_pageable(each.value, context) for each in node.args)
        if not name and (view := method_call(node, _VIEWS)):
            return is_pageable(view.receiver, context)
    return is_new(node, context)


def fits_any_float(node: Expression, context: Context) -> bool:
    """Whether it is a constant that no fill refuses as too large for half precision."""
    if isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Minus):
        return fits_any_float(node.expression, context)
    if isinstance(node, cst.Call) and context.source.called(node) == "builtins.float" and node.args:
        return str(literal(node.args[0].value)).lower().lstrip("+-") in ("inf", "nan")
    if (value := number(node)) is not None:
        return abs(value) <= _LARGEST_HALF or value == math.inf
    return context.source.full_name(node) in _INFINITIES or of_every_value(node, context, fits_any_float)


def cuda_test(device: Expression, context: Context) -> str | None:
    """Code that is true if `device`, as `Tensor.to` takes it, is a CUDA device. It never raises."""
    if _is_cuda(device, context):
        return "True"
    if not is_pure(device):
        return None
    text, facts = code(operand(device)), context.facts
    if facts[device].are("tensor"):
        return f"{text}.is_cuda"
    if isinstance(device, cst.Attribute) and _is_device(device, context):
        return f"{code(device.value)}.is_cuda"
    if _is_device(device, context):
        return f'{text}.type == "cuda"'
    if facts[device].are("int"):
        return f"isinstance({code(device)}, int) and {context.torch}.cuda.is_available()"
    return f'str({code(device)}).startswith("cuda")'


def _is_cuda(node: Expression, context: Context) -> bool:
    if isinstance(node, cst.Call) and context.source.called(node) == "torch.device":
        kind = (arguments(node, "type", "index") or {}).get("type")
        return kind is not None and _is_cuda(kind, context)
    if isinstance(node, cst.FormattedString):
        return code(node.parts[0]).startswith("cuda") if node.parts else False
    return str(literal(node)).startswith("cuda") or of_every_value(node, context, _is_cuda)


def _is_device(node: Expression, context: Context) -> bool:
    if isinstance(node, cst.Attribute):
        return node.attr.value == "device" and context.facts[node.value].are("tensor")
    return context.source.called(node) == "torch.device" or of_every_value(node, context, _is_device)


def device_holder(node: Expression, context: Context) -> Expression | None:
    """A part of a tensor's expression that is on the same device, and costs nothing to evaluate again."""
    if isinstance(node, cst.Call):
        name = context.operator(node)
        is_in_place = name in _COMPUTING | _TESTS | (_VIEWS - {"to"}) | {"softmax", "log_softmax", "sigmoid"}
        method = method_call(node, [name]) if is_in_place and not context.source.called(node) else None
        return device_holder(method.receiver, context) if method else None
    if isinstance(node, cst.Subscript) and context.facts[node.value].are("tensor"):
        return device_holder(node.value, context)
    return node if isinstance(node, cst.Name | cst.Attribute | cst.Subscript) and is_pure(node) else None
