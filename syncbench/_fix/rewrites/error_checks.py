"""Waits whose purpose is to raise. Their other forms change how an error surfaces, so all are unsafe."""

import json

import libcst as cst

from syncbench._fix.changes import Now, Replace, replace
from syncbench._fix.rewrite import Context, Declined, Edit
from syncbench._fix.rewrites.branches import condition_on_device
from syncbench._fix.syntax import Expression, Node, arguments, code, literal, method_call, operand, walk
from syncbench._record.result import Site

_WITH_STATUS = {
    "torch.linalg.cholesky": ("cholesky_ex", "L"),
    "torch.linalg.inv": ("inv_ex", "inverse"),
    "torch.inverse": ("inv_ex", "inverse"),
    "torch.linalg.solve": ("solve_ex", "result"),
}
_ASSERTS_LATER = "a failed check may end the process later, with a device-side assert that nothing can catch"


def _require_no_handler(node: Node, context: Context) -> None:
    if any(isinstance(each, cst.Try) and each.handlers for each in context.source.ancestors(node)):
        raise Declined("it waits in order to raise, and a `try` around it may count on that")


def with_status(node: Node, context: Context) -> Edit | None:
    """`torch.linalg.inv(a)` becomes `torch.linalg.inv_ex(a).inverse`."""
    is_method = context.operator(node) == "inverse" and not context.source.called(node)
    form = _WITH_STATUS.get("torch.inverse" if is_method else context.source.called(node))
    if not (isinstance(node, cst.Call) and form) or "out" in (
        arguments(node, "a", "b") or ["out"] * bool(node.args)
    ):
        return None
    _require_no_handler(node, context)
    call, function = node, cst.parse_expression(f"{context.torch}.linalg.{form[0]}")

    def build(now: Now) -> Node:
        old: cst.Call = now(call)
        given = [cst.Arg(cst.ensure_type(old.func, cst.Attribute).value)] if is_method else old.args
        return cst.Attribute(old.with_changes(func=function, args=given), cst.Name(form[1]))

    condition = "a matrix that it cannot handle may give infinities or garbage in place of an error"
    return Edit(f"calls `{form[0]}`, which does not check", [Replace(node, build)], condition)


def asserted_on_device(node: Node, context: Context) -> Edit | None:
    """`assert ok` and `if not ok: raise ...` become `torch._assert_async(ok)`."""
    message: Node | None
    if isinstance(node, cst.Assert):
        holds, message = condition_on_device(node.test, context), node.msg
    elif isinstance(node, cst.If) and (message := _only_raises(node, context)):
        holds = _negated(node.test, context)
    else:
        return None
    if holds is None:
        return None
    _require_no_handler(node, context)
    text = json.dumps(_fixed_words(message), ensure_ascii=False)
    call = cst.Expr(
        cst.parse_expression(f"{context.torch}._assert_async({holds}{f', {text}' * (len(text) > 2)})")
    )
    new = cst.SimpleStatementLine([call], node.leading_lines) if isinstance(node, cst.If) else call
    return Edit("checks on the device", [Replace(node, lambda _: new)], _ASSERTS_LATER, moved=[node])


def _only_raises(branch: cst.If, context: Context) -> cst.Raise | None:
    first = branch.body.body[0]
    first = first.body[0] if isinstance(first, cst.SimpleStatementLine) else first
    is_alone = not branch.orelse and not isinstance(context.source.parent(branch), cst.If)
    return first if is_alone and isinstance(first, cst.Raise) else None


def _negated(test: Expression, context: Context) -> str | None:
    if isinstance(test, cst.UnaryOperation) and isinstance(test.operator, cst.Not):
        return condition_on_device(test.expression, context)
    fails = condition_on_device(test, context)
    return fails and f"~{code(operand(cst.parse_expression(fails)))}"


def _fixed_words(message: Node | None) -> str:
    """A message without the values in it, which would have to be read."""
    for part in walk(message) if message else ():
        if isinstance(part, cst.SimpleString):
            return str(literal(part))
        if isinstance(part, cst.FormattedString):
            return "".join(p.value if isinstance(p, cst.FormattedStringText) else "..." for p in part.parts)
    return ""


def is_in_normal_sample(site: Site) -> bool:
    return site.file == "torch/distributions/normal.py" and site.function == "sample"


def reparameterized(node: Node, context: Context) -> Edit | None:
    """`Normal.sample` checks the sign of the deviation, and `rsample` draws the same numbers without that."""
    drawn = method_call(node, ["sample"])
    if not (drawn and context.facts[drawn.receiver].are("Normal")):
        return None
    method = drawn.call.func
    changes = [
        Replace(method, lambda now: now(method).with_changes(attr=cst.Name("rsample"))),
        replace(drawn.call, "{drawn}.detach()", drawn=drawn.call),
    ]
    condition = "the distribution always has `rsample`, and a negative or NaN deviation need not raise"
    return Edit("draws with `rsample`, which does not check", changes, condition)
