"""Conditions that wait more often than their answer needs."""

from collections.abc import Iterator

import libcst as cst

from syncbench._fix.changes import Change, Insert, Now, Replace, with_parentheses_of
from syncbench._fix.effects import is_always_evaluated, is_repeatable
from syncbench._fix.inference import is_sure_to_exist
from syncbench._fix.rewrite import Context, Edit
from syncbench._fix.rewrites.batches import renamed
from syncbench._fix.syntax import Expression, Node, code, label, method_call, number, one_line, walk

_TESTS = ("isnan", "isinf", "isfinite")
_NOT_OF_VALUES = (cst.Is, cst.IsNot, cst.In, cst.NotIn)
_FOR_ANY_VALUE = (cst.Is, cst.IsNot, cst.Equal, cst.NotEqual)
_PLAIN_TYPES = ("bool", "int", "float", "str", "NoneType")


def read_once(node: Node, context: Context) -> Edit | None:
    """A value that an `if` and its `elif`s test several times is tested on the host.

    It stays a tensor, since `item()` would compare in float64, and could fall on the other side of a bound.
    """
    source = context.source
    if not isinstance(node, cst.If):
        return None
    while isinstance(parent := source.parent(node), cst.If):
        node = parent
    tests, branch = [node.test], node
    while isinstance(branch.orelse, cst.If):
        branch = branch.orelse
        tests.append(branch.test)
    tested = [value for test in tests for leaf in _leaves(test) if (value := _tested(leaf, context))]
    uses = [value for value in tested if one_line(value) == one_line(tested[0])]
    if len(uses) < 2 or not all(is_repeatable(test, context) for test in tests):
        return None
    if not is_always_evaluated(uses[0], node.test, source):
        return None
    name = context.new_name(f"{label(uses[0])}_cpu")
    changes: list[Change] = [renamed(use, name) for use in uses]
    changes.append(Insert(node, f"{name} = {code(uses[0])}.detach().cpu()", before=True))
    summary = "reads the value once, and compares it on the host"
    return Edit(summary, changes, subject=node.test, defers=True, keeps_a_wait=True, moved=tests)


def _leaves(test: Expression) -> Iterator[Expression]:
    if isinstance(test, cst.BooleanOperation):
        yield from _leaves(test.left)
        yield from _leaves(test.right)
    elif isinstance(test, cst.UnaryOperation) and isinstance(test.operator, cst.Not):
        yield from _leaves(test.expression)
    else:
        yield test


def _tested(leaf: Expression, context: Context) -> Expression | None:
    """The one tensor that a test looks at."""
    parts = [leaf]
    if isinstance(leaf, cst.Comparison):
        if any(isinstance(each.operator, _NOT_OF_VALUES) for each in leaf.comparisons):
            return None
        parts = [leaf.left, *(each.comparator for each in leaf.comparisons)]
    elif isinstance(leaf, cst.Call) and (method := method_call(leaf, _TESTS)):
        parts = [leaf.args[0].value if leaf.args else method.receiver]
    parts = [read.receiver if (read := method_call(part, ["item"])) else part for part in parts]
    tensors = [
        part
        for part in parts
        if "tensor" in context.facts[part].each("type") or _is_known_tensor(part, context)
    ]
    is_single = len(tensors) == 1 and isinstance(tensors[0], cst.Name | cst.Attribute)
    return (
        tensors[0]
        if is_single and all(v.on_device and not v.ndim for v in context.facts[tensors[0]])
        else None
    )


def _is_known_tensor(part: Expression, context: Context) -> bool:
    """For an `elif` that the run never reached: whether the same variable is a tensor elsewhere."""
    if not isinstance(part, cst.Name) or context.facts[part]:
        return False
    return any(context.facts[each].are("tensor") for each in context.source.mentions(part))


def flag_first(node: Node, context: Context) -> Edit | None:
    """`if x.isnan().any() and DEBUG` becomes `if DEBUG and x.isnan().any()`."""
    if not (isinstance(node, cst.BooleanOperation) and _is_truth(node, context)):
        return None
    left, right = node.left, node.right
    waits = any(context.facts[part].are("tensor", on_device=True) for part in walk(left))
    if not (
        waits
        and context.facts[right].are(*_PLAIN_TYPES)
        and is_repeatable(left, context)
        and _is_flag(right, context)
    ):
        return None
    is_guarded = any(context.facts[leaf].each("type") != {"tensor"} for leaf in _leaves(left))
    if is_guarded and not all(isinstance(leaf, cst.Name) for leaf in _leaves(right)):
        return None  # as in `options and x.any() and options.debug`
    test = node

    def build(now: Now) -> Node:
        # An `and` inside an `or` binds more tightly on either side, and like ones need no parentheses.
        old: cst.BooleanOperation = now(test)
        text = f"{code(old.right)} {'and' if isinstance(old.operator, cst.And) else 'or'} {code(old.left)}"
        return with_parentheses_of(test, cst.parse_expression(f"({text})").with_changes(lpar=(), rpar=()))

    return Edit("tests the flag before the tensor", [Replace(node, build)])


def _is_truth(node: Node, context: Context) -> bool:
    """Whether only the truth of its value is used."""
    parent = context.source.parent(node)
    if isinstance(parent, cst.BooleanOperation):
        return _is_truth(parent, context)
    is_negated = isinstance(parent, cst.UnaryOperation) and isinstance(parent.operator, cst.Not)
    return is_negated or getattr(parent, "test", None) is node


def _is_flag(node: Expression, context: Context, *, takes_none: bool = True) -> bool:
    """Whether the host knows it, and it cannot raise for want of the test that stood before it."""
    if isinstance(node, cst.UnaryOperation):
        return _is_flag(node.expression, context, takes_none=isinstance(node.operator, cst.Not))
    if isinstance(node, cst.BooleanOperation):
        return _is_flag(node.left, context) and _is_flag(node.right, context)
    if isinstance(node, cst.BinaryOperation):
        is_total = isinstance(node.operator, cst.Add | cst.Subtract | cst.Modulo) and number(node.right)
        return bool(is_total) and _is_flag(node.left, context, takes_none=False)
    if isinstance(node, cst.Comparison):
        sides = node.left, *(each.comparator for each in node.comparisons)
        takes_none = all(isinstance(each.operator, _FOR_ANY_VALUE) for each in node.comparisons)
        return all(_is_flag(each, context, takes_none=takes_none) for each in sides)
    if isinstance(node, cst.BaseNumber | cst.SimpleString) or code(node) in ("None", "True", "False"):
        return True
    if takes_none and isinstance(node, cst.Name):
        exists = context.source.is_bound_at(node.value, context.statement)
    else:
        exists = is_sure_to_exist(
            node.value if takes_none and isinstance(node, cst.Attribute) else node, context
        )
    return exists and context.facts[node].each("type") <= set(_PLAIN_TYPES)
