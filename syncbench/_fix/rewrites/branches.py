"""A condition on the device that only chooses between two values, like the Trainer's NaN filter."""

from dataclasses import dataclass

import libcst as cst

from syncbench._fix.changes import Now, Replace, expression, with_parentheses_of
from syncbench._fix.effects import is_repeatable
from syncbench._fix.facts import Facts
from syncbench._fix.inference import is_mask, is_sure_to_exist
from syncbench._fix.rewrite import Context, Declined, Edit
from syncbench._fix.syntax import (
    Expression,
    Node,
    as_written,
    code,
    comments,
    is_pure,
    method_call,
    number,
    one_line,
    operand,
    walk,
)

_SUMMARY = "chooses the value on the device, with `torch.where`"
_REAL_BRANCH = "the value decides what the program does next, so the host has to know it"
_EITHER_VALUE = "either value can be computed whatever the condition and neither needs gradients"
_FAIL_IF_EMPTY = ("max", "min")
_METADATA = ("device", "dtype", "shape", "ndim")
_MATH_TESTS = ("math.isnan", "math.isinf", "math.isfinite")


@dataclass(frozen=True)
class _Arm:
    """One assignment, after any checks of devices or shapes."""

    checks: list[cst.If]
    line: Node
    assignment: cst.Assign | cst.AugAssign

    @property
    def target(self) -> Expression:
        each = self.assignment
        return each.target if isinstance(each, cst.AugAssign) else each.targets[0].target

    @property
    def form(self) -> tuple[str, type]:
        """Two arms can be merged if they agree in this."""
        return one_line(self.target), type(getattr(self.assignment, "operator", self.assignment))


def with_where(node: Node, context: Context) -> Edit | None:
    """`if bad: total += a` `else: total += b` becomes `total += torch.where(bad, a, b)`."""
    if not isinstance(node, cst.If | cst.IfExp | cst.While):
        return None
    on_host, condition = _split(node.test, context)
    if condition is None:
        return None
    if isinstance(node, cst.IfExp) and not on_host:
        parent = context.source.parent(node)
        is_sum = isinstance(parent, cst.AugAssign)
        _require_mergeable(node.body, node.orelse, is_sum, context.facts)
        if not is_sum:
            _require_no_writes([*getattr(parent, "targets", ()), node.body, node.orelse], context)
        template, choice = f"{context.torch}.where({{condition}}, {{a}}, {{b}})", node

        def build(now: Now) -> Node:
            chosen = expression(template, condition=condition, a=now(choice.body), b=now(choice.orelse))
            return with_parentheses_of(choice, chosen)

        total = parent.target if isinstance(parent, cst.AugAssign) else None
        proviso = _proviso(node.test, [node.body, node.orelse], total, context)
        return Edit(_SUMMARY, [Replace(node, build)], proviso, changes_logging=True, moved=[node.test])
    if (
        not isinstance(node, cst.If)
        or isinstance(node.orelse, cst.If)
        or isinstance(context.source.parent(node), cst.If)
    ):
        raise Declined(_REAL_BRANCH)
    change = _merged(node, on_host, condition, context)
    arms = [_arm(part.body) for part in (node, node.orelse) if part]
    is_sum = isinstance(arms[0].assignment, cst.AugAssign)
    values = [arm.assignment.value for arm in arms]
    if not is_sum:
        _require_no_writes([arms[0].target, *values], context)
    is_plain = is_sum and not any(arm.checks for arm in arms)
    proviso = _proviso(node.test, values, arms[0].target if is_plain else None, context)
    return Edit(_SUMMARY, [change], proviso, changes_logging=True, moved=[node.test])


def _proviso(test: Expression, values: list[Expression], total: Expression | None, context: Context) -> str:
    """Adding single values without gradients to a tensor is safe, if nothing behind the test can raise."""
    if not (total and context.facts[total].are("tensor") and is_sure_to_exist(total, context)):
        return (
            f"{_EITHER_VALUE}, both have one shape and dtype, and a copy will do for the one that is chosen"
        )
    for value in (each for each in values if number(each) is None):
        detached = method_call(value, ["detach"])
        if not (detached and is_sure_to_exist(detached.receiver, context)):
            return _EITHER_VALUE
        if not context.facts[value].are("tensor", ndim=0):
            return _EITHER_VALUE
    return "" if _is_total(test, context) else "each test on the device gives a bool, and none guards another"


def _is_total(test: Expression, context: Context, *, is_guarded: bool = False) -> bool:
    """Whether its parts on the device are bools, and those that `and` or `or` could skip cannot raise."""
    if isinstance(test, cst.BooleanOperation):
        is_first_total = _is_total(test.left, context, is_guarded=is_guarded)
        return is_first_total and _is_total(test.right, context, is_guarded=True)
    if isinstance(test, cst.UnaryOperation) and isinstance(test.operator, cst.Not):
        return _is_total(test.expression, context, is_guarded=is_guarded)
    if not condition_on_device(test, context):
        return True  # the host still tests it first
    test = _without_item(test)
    if not (context.source.called(test) in _MATH_TESTS or is_mask(test, context)):
        return False
    return not is_guarded or all(
        is_sure_to_exist(part, context) if isinstance(part, cst.Name) else _cannot_raise(part)
        for part in walk(test)
        if isinstance(part, Expression)
        and (not isinstance(part, cst.Name) or context.source.is_variable(part))
    )


def _cannot_raise(node: Expression) -> bool:
    """Of one step in a test, given that its operands exist."""
    if isinstance(node, cst.Call):
        return method_call(node, ("all", "any", "isfinite", "isinf", "isnan", "item")) is not None
    return isinstance(node, cst.Attribute | cst.BaseNumber | cst.Comparison | cst.UnaryOperation)


def _require_no_writes(parts: list[Node], context: Context) -> None:
    source = context.source
    nodes = (part.target if isinstance(part, cst.AssignTarget) else part for part in parts)
    names = (node for node in nodes if isinstance(node, cst.Name))
    if any(source.is_written(each) for name in names for each in source.mentions(name)):
        raise Declined("`torch.where` gives a copy, and the code writes to the chosen tensor in place")


def _merged(branch: cst.If, on_host: Expression | None, condition: Expression, context: Context) -> Replace:
    taken = _arm(branch.body)
    other = _arm(branch.orelse.body) if branch.orelse else None
    arms = [taken, *filter(None, [other])]
    is_sum = isinstance(taken.assignment, cst.AugAssign)
    if len({arm.form for arm in arms}) > 1 or not is_pure(taken.target):
        raise Declined(_REAL_BRANCH)
    if is_sum and "tensor" not in context.facts[taken.target].each("type"):
        raise Declined("the sum is kept in Python, where `torch.where` would turn it into a tensor")
    otherwise = other.assignment.value if other else cst.Integer("0") if is_sum else taken.target
    _require_mergeable(taken.assignment.value, otherwise, is_sum, context.facts)
    template = f"{context.torch}.where({{condition}}, {{a}}, {{b}})"

    def build(now: Now) -> list[Node]:
        b = now(otherwise) if other else otherwise
        chosen = expression(template, condition=condition, a=now(taken.assignment.value), b=b)
        assignment = now(taken.assignment).with_changes(value=chosen)
        checks = [now(check) for arm in arms for check in arm.checks]
        if on_host:
            line = cst.SimpleStatementLine([assignment], _remarks(comments(taken.line)))
            kept = _on_the_host_alone(now(branch), now(on_host), line)
        else:
            elsewhere = {text for node in (*checks, *branch.leading_lines) for text in comments(node)}
            inside = [text for text in comments(branch) if text not in elsewhere]
            kept = cst.SimpleStatementLine([assignment], _remarks(inside))
        first, *rest = [*checks, kept]
        return [first.with_changes(leading_lines=[*branch.leading_lines, *first.leading_lines]), *rest]

    return Replace(branch, build)


def _on_the_host_alone(branch: cst.If, test: Expression, line: cst.SimpleStatementLine) -> cst.BaseStatement:
    """The branch with the part of its condition that the host knows, and without the checks of its `else`."""
    if branch.orelse and isinstance(other := branch.orelse.body, cst.IndentedBlock):
        branch = branch.with_deep_changes(other, body=other.body[-1:])
    body = cst.IndentedBlock([line], indent=getattr(branch.body, "indent", None))
    return branch.with_changes(test=with_parentheses_of(branch.test, test), body=body, leading_lines=())


def _remarks(texts: list[str]) -> list[cst.EmptyLine]:
    return [cst.EmptyLine(comment=cst.Comment(text)) for text in texts]


def _arm(suite: cst.BaseSuite) -> _Arm:
    *first, line = suite.body if isinstance(suite, cst.IndentedBlock) else [suite]
    checks = [each for each in first if isinstance(each, cst.If) and _is_check(each)]
    if isinstance(line, cst.SimpleStatementLine | cst.SimpleStatementSuite) and len(checks) == len(first):
        match line.body:
            case [cst.AugAssign(operator=cst.AddAssign() | cst.SubtractAssign()) as update]:
                return _Arm(checks, line, update)
            case [cst.Assign(targets=[_]) as assignment]:
                return _Arm(checks, line, assignment)
    raise Declined(_REAL_BRANCH)


def _is_check(node: cst.If) -> bool:
    """As in `if a.device != b.device: raise ...`, which no value can change, so it may run for both arms."""
    if not isinstance(node.test, cst.Comparison) or node.orelse:
        return False
    sides = [node.test.left, *(each.comparator for each in node.test.comparisons)]
    if not all(isinstance(side, cst.Attribute) and side.attr.value in _METADATA for side in sides):
        return False
    first = node.body.body[0]
    return is_pure(node.test) and isinstance(
        first.body[0] if isinstance(first, cst.SimpleStatementLine) else first, cst.Raise
    )


def _require_mergeable(a: Expression, b: Expression, is_sum: bool, facts: Facts) -> None:
    """Both are now computed each time, and the result has one dtype and one shape."""
    tensors = [facts[value] for value in (a, b) if not (is_sum and number(value) is not None)]
    if not (
        is_pure(a) and is_pure(b) and tensors and all(seen.are("tensor", on_device=True) for seen in tensors)
    ):
        raise Declined(
            "`torch.where` computes both values each time, and they are not both plain tensor arithmetic"
        )
    if any(method_call(part, _FAIL_IF_EMPTY) for value in (a, b) for part in walk(value)):
        raise Declined("the condition may be what keeps `max` or `min` from an empty tensor")
    if any(True in seen.each("requires_grad") for seen in tensors):
        raise Declined("`torch.where` would let a NaN in the value that it rejects reach the gradients")
    kinds = {(value.dtype, value.ndim) for seen in tensors for value in seen}
    is_fraction = any(isinstance(number(value), float) for value in (a, b))
    # Single values take the wider dtype, as they would in the sum.
    are_scalars = is_sum and all("float" in dtype and ndim == 0 for dtype, ndim in kinds)
    has_shapes = (
        all(ndim == 0 for _, ndim in kinds) or len({frozenset(seen.each("sizes")) for seen in tensors}) == 1
    )
    if not are_scalars and (
        len(kinds) > 1 or not has_shapes or (is_fraction and "float" not in min(kinds)[0])
    ):
        raise Declined("the two values differ in dtype or shape, which `torch.where` would merge")


def _split(test: Expression, context: Context) -> tuple[Expression | None, Expression | None]:
    """The leading operands of an `and` that the host knows, and the rest as one tensor."""
    if whole := condition_on_device(test, context):
        return None, cst.parse_expression(whole)
    if not (isinstance(test, cst.BooleanOperation) and isinstance(test.operator, cst.And)):
        return None, None
    if not (last := condition_on_device(test.right, context)):
        return None, None
    on_host, before = _split(test.left, context)
    if before is None:
        return test.left, cst.parse_expression(last)
    return on_host, expression("{a} & {b}", a=before, b=cst.parse_expression(last))


def condition_on_device(test: Expression, context: Context) -> str | None:
    """The condition as code for a single bool on the device."""
    if isinstance(test, cst.BooleanOperation):
        left, right = (condition_on_device(side, context) for side in (test.left, test.right))
        sign = "&" if isinstance(test.operator, cst.And) else "|"
        return f"{_tight(left)} {sign} {_tight(right)}" if left and right else None
    if isinstance(test, cst.UnaryOperation) and isinstance(test.operator, cst.Not):
        inner = condition_on_device(test.expression, context)
        return inner and f"~{_tight(inner)}"
    name = context.source.called(test)
    if isinstance(test, cst.Call) and name in _MATH_TESTS and len(test.args) == 1:
        tensor = _without_item(test.args[0].value)
        is_single = is_pure(tensor) and context.facts[tensor].are("tensor", on_device=True, ndim=0)
        return f"{_tight(as_written(tensor))}.{name.removeprefix('math.')}()" if is_single else None
    tensor = _without_item(test)
    is_single = context.facts[tensor].are("tensor", dtype="bool", on_device=True, ndim=0)
    return as_written(tensor) if is_single and is_repeatable(tensor, context) else None


def _without_item(node: Expression) -> Expression:
    read = method_call(node, ["item"])
    return read.receiver if read else node


def _tight(text: str) -> str:
    return code(operand(cst.parse_expression(text)))
