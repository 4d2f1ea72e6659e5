"""The places at which the host takes a value out of a tensor on the device."""

from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from syncbench._fix.rewrite import Context
from syncbench._fix.syntax import Expression, Node, literal, method_call, one_line

_CONVERSIONS = ("builtins.float", "builtins.int", "builtins.bool")


@dataclass(frozen=True)
class Read:
    """As in `tensor.item()`, `float(tensor)` or `tensor.detach().cpu().numpy()`."""

    node: Expression
    tensor: Expression
    form: str
    """The name of the outermost method or function, or "format" or "truth" where syntax asks for it."""

    @property
    def copy(self) -> object:
        """The same for reads that can share one download. An array needs memory of its own."""
        return self.node if self.form == "numpy" else one_line(self.tensor)

    @classmethod
    def at(cls, node: Node, context: Context) -> "Read | None":
        parent = next(context.source.ancestors(node), None)
        is_implied = isinstance(parent, cst.If | cst.FormattedStringExpression)
        if is_implied and isinstance(node, Expression) and context.facts[node].are("tensor"):
            if isinstance(parent, cst.If):
                return cls._of(node, node, "truth", context)
            # Without a format, a tensor with dimensions would show its device.
            if (
                isinstance(parent, cst.FormattedStringExpression)
                and parent.format_spec
                and not parent.conversion
            ):
                return cls._of(node, node, "format", context)
        if not isinstance(node, cst.Call):
            return None
        name = context.source.called(node)
        if (method := method_call(node, ("item", "tolist", "numpy"))) and not node.args:
            tensor, form = method.receiver, method.name
        elif name in _CONVERSIONS and len(node.args) == 1 and not node.args[0].star:
            tensor, form = node.args[0].value, name.removeprefix("builtins.")
            tensor = inner.receiver if (inner := method_call(tensor, ["item"])) else tensor
        else:
            return None
        while (step := method_call(tensor, ("cpu", "detach", "clone", "to"))) and [
            literal(argument.value) for argument in step.call.args
        ] == ["cpu"] * (step.name == "to"):
            tensor = step.receiver
        return cls._of(node, tensor, form, context)

    @classmethod
    def _of(cls, node: Expression, tensor: Expression, form: str, context: Context) -> "Read | None":
        seen = context.facts[tensor]
        is_real = not any("complex" in dtype for dtype in seen.each("dtype"))
        return cls(node, tensor, form) if seen.are("tensor", on_device=True) and is_real else None

    @classmethod
    def behind(cls, node: Node, context: Context) -> "Read | None":
        """At `node`, or in the assignment to a variable whose only use is `node`."""
        if not isinstance(node, cst.Name):
            return cls.at(node, context)
        source = context.source
        origin, mentions = source.origin(node), source.mentions(node)
        if not (origin and origin.item is None and len(mentions) == 2 and context.is_private(node)):
            return None
        is_sole_target = len(getattr(source.parent(origin.value), "targets", ())) == 1
        blocks = {source.parent(source.statement_of(each)) for each in mentions}
        return cls.at(origin.value, context) if is_sole_target and len(blocks) == 1 else None


def reads_in(node: Node, context: Context) -> Iterator[Read]:
    """From left to right, without those that are part of another."""
    if read := Read.at(node, context):
        yield read
    else:
        for child in node.children:
            yield from reads_in(child, context)


def user_of(node: Node, context: Context) -> Node | None:
    """For an assignment of a read to a variable that is used once: the small statement that uses it."""
    target = node.targets[0].target if isinstance(node, cst.Assign) else None
    use = context.source.mentions(target)[-1] if isinstance(target, cst.Name) else None
    if use is None or use is target or not Read.behind(use, context):
        return None
    return next((a for a in context.source.ancestors(use) if isinstance(a, cst.BaseSmallStatement)), None)
