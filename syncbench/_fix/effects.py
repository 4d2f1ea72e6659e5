"""Whether code may be moved past other code. Only what is known to be harmless counts as such."""

from collections.abc import Iterable, Sequence

import libcst as cst

from syncbench._fix.facts import NUMBERS
from syncbench._fix.rewrite import Context
from syncbench._fix.source import Source
from syncbench._fix.syntax import Expression, Node, is_pure, keywords, method_call, walk

_OPERATOR_NAMES = """
    abs all amax amin any argmax argmin argsort array asarray astype bool cat clamp clone contiguous copy
    count_nonzero cpu detach dim div double eq exp flatten float ge gt half int is_tensor isfinite isinf isnan
    item le log log_softmax logsumexp long lt max mean median min mul ne norm numel numpy pow prod reshape
    sigmoid size softmax sqrt square squeeze stack std sum tolist topk unsqueeze var view where
"""
_OPERATORS = frozenset(_OPERATOR_NAMES.split())
_BUILTIN_NAMES = """
    abs bool dict enumerate float format int isinstance len list max min range repr round str sum tuple zip
"""
_BUILTINS = frozenset(f"builtins.{name}" for name in _BUILTIN_NAMES.split())
_LOOKUPS = ("format", "get", "items", "join", "keys", "values")
_GROWTH = ("append", "extend", "setdefault", "update")
_OUTPUT = ("builtins.print", "json.dump", "logging.", "wandb.log")
_CONTAINERS = ("dict", "list", "array")
_SUSPENDING = (cst.Await, cst.Yield, cst.NamedExpr, cst.Del, cst.With, cst.Import, cst.ImportFrom)
_DESCRIPTIONS = ("device", "dim", "dtype", "ndim", "numel", "shape", "size")


def is_repeatable(node: Node, context: Context) -> bool:
    """Whether evaluating it has no effect, and draws no random numbers."""
    return not any(
        isinstance(part, _SUSPENDING) or (isinstance(part, cst.Call) and not _only_computes(part, context))
        for part in walk(node)
    )


def _only_computes(call: cst.Call, context: Context) -> bool:
    if "out" in (keywords(call) or ()):
        return False
    module, _, name = (full_name := context.source.called(call)).rpartition(".")
    if full_name in _BUILTINS or module == "math" or (module == "numpy" and name in _OPERATORS):
        return True
    if method := method_call(call, [*_LOOKUPS, *_OPERATORS]):
        kinds = ("dict", "str") if method.name in _LOOKUPS else ("tensor", "array")
        if context.facts[method.receiver].are(*kinds):
            return True
    return context.operator(call) in _OPERATORS or (not context.facts[call] and is_pure(call))


def rebinds(between: Iterable[Node], moved: Sequence[Expression], source: Source) -> bool:
    """Whether the nodes give a new value, or new items, to a name or an attribute that `moved` looks up."""
    used = {part.value for each in moved for part in walk(each) if isinstance(part, cst.Name)}
    for node in between:
        grown = method_call(node, _GROWTH)
        if grown or (isinstance(node, cst.Name | cst.Attribute | cst.Subscript) and not source.is_read(node)):
            changed: Node = grown.receiver if grown else node
            while isinstance(changed, cst.Subscript):
                changed = changed.value
            name = changed.attr if isinstance(changed, cst.Attribute) else changed
            if not isinstance(name, cst.Name) or name.value in used:
                return True
    return False


def writes_no_tensor(between: Iterable[Node], context: Context) -> bool:
    """Whether the nodes, each taken by itself, leave every tensor's values alone."""
    return all(_writes_no_tensor(node, context) for node in between)


def _writes_no_tensor(node: Node, context: Context) -> bool:
    facts = context.facts
    if isinstance(node, cst.Call):
        grown = method_call(node, _GROWTH)
        is_output = context.source.called(node).startswith(_OUTPUT) or (
            isinstance(node.func, cst.Attribute) and facts[node.func.value].are("output")
        )
        return (
            is_output
            or _only_computes(node, context)
            or bool(grown and facts[grown.receiver].are("dict", "list"))
        )
    if isinstance(node, cst.AugAssign):
        return facts[node.target].are(*NUMBERS, "str", "list", "array")
    if isinstance(node, cst.Subscript) and not context.source.is_read(node):
        return facts[node.value].are(*_CONTAINERS)
    if isinstance(node, cst.Attribute) and not context.source.is_read(node):
        return not facts[node.value].are("tensor")
    return not isinstance(node, _SUSPENDING)


def is_always_evaluated(node: Node, within: Node, source: Source) -> bool:
    """Whether `node` is evaluated, once, whenever the statement or expression `within` is."""
    for parent in source.ancestors(node):
        if node is within:
            return True
        is_skippable = (
            isinstance(parent, cst.BaseComp | cst.Lambda | cst.BaseSuite | cst.Assert)
            or (isinstance(parent, cst.IfExp | cst.If) and node is not parent.test)
            or (isinstance(parent, cst.BooleanOperation) and node is not parent.left)
            or (isinstance(parent, cst.Comparison) and node in parent.comparisons[1:])
        )
        if is_skippable:
            return False
        node = parent
    return node is within


def is_only_read(node: Expression, context: Context) -> bool:
    """Whether the tensor goes straight into operators, so that no code can write to it or keep it."""
    source = context.source
    parent = source.parent(node)
    if isinstance(parent, cst.BinaryOperation | cst.Comparison | cst.ComparisonTarget):
        return True
    if isinstance(parent, cst.AugAssign):
        return parent.value is node
    if isinstance(parent, cst.Index):
        return context.facts[cst.ensure_type(source.parent(source.parent(parent)), cst.Subscript).value].are(
            "tensor"
        )
    if isinstance(parent, cst.Attribute):
        return parent.attr.value in _DESCRIPTIONS
    if isinstance(parent, cst.Assign) and len(parent.targets) == 1 and not isinstance(node, cst.Name):
        target = parent.targets[0].target
        others = (
            [each for each in source.mentions(target) if each is not target]
            if isinstance(target, cst.Name)
            else []
        )
        return bool(others) and all(source.is_read(each) and is_only_read(each, context) for each in others)
    return False
