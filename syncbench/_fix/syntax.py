"""Questions about a piece of syntax that need no knowledge of the file around it."""

import ast
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import libcst as cst

Node = cst.CSTNode
Expression = cst.BaseExpression

_PRINTER = cst.Module([])
_ATOMS = (cst.Name, cst.Attribute, cst.Call, cst.Subscript, cst.List, cst.SimpleString)
_PURE_CALL_NAMES = """
    abs all any bool clone detach dim double eq float ge gt half isfinite isinf isnan le len logical_and
    logical_not logical_or long lt max mean min ne new_ones new_zeros numel ones_like size square sum
    zeros_like
"""
_PURE_CALLS = frozenset(_PURE_CALL_NAMES.split())
_IMPURE = (cst.NamedExpr, cst.Await, cst.Yield, cst.Lambda, cst.BaseComp)


class MethodCall(NamedTuple):
    call: cst.Call
    receiver: Expression
    name: str


def code(node: Node) -> str:
    return _PRINTER.code_for_node(node)


def one_line(node: Expression) -> str:
    """The same for any layout of the expression."""
    return ast.unparse(ast.parse(f"({code(node)})"))


def as_written(node: Expression) -> str:
    """Code that can stand anywhere, and keeps the author's spelling unless that takes several lines."""
    text = code(node.with_changes(lpar=(), rpar=()))
    return one_line(node) if "\n" in text else text


def walk(node: Node, skip: Callable[[Node], bool] = lambda _: False) -> Iterator[Node]:
    """The node and those below it, outermost first, without the branches that start at a `skip`."""
    yield node
    for child in node.children:
        if not skip(child):
            yield from walk(child, skip)


def own_nodes(statement: Node) -> Iterator[Node]:
    """All of a simple statement, or the header of a compound one."""
    return walk(statement, lambda node: isinstance(node, cst.IndentedBlock | cst.If))


def method_call(node: Node, names: Collection[str]) -> MethodCall | None:
    if isinstance(node, cst.Call) and isinstance(node.func, cst.Attribute) and node.func.attr.value in names:
        return MethodCall(node, node.func.value, node.func.attr.value)
    return None


def arguments(call: cst.Call, *positional: str) -> dict[str, Expression] | None:
    """A call's arguments by name. None if it has more by position than are named here, or any `*`."""
    unnamed = [argument for argument in call.args if not argument.keyword]
    if len(unnamed) > len(positional) or any(argument.star for argument in call.args):
        return None
    named = {argument.keyword.value: argument.value for argument in call.args if argument.keyword}
    return dict(zip(positional, (argument.value for argument in unnamed), strict=False)) | named


def keywords(call: cst.Call) -> dict[str, Expression] | None:
    """The arguments that are given by name. None if `*` or `**` may hide some."""
    if any(argument.star for argument in call.args):
        return None
    return {argument.keyword.value: argument.value for argument in call.args if argument.keyword}


def indices(subscript: cst.Subscript) -> list[Expression]:
    """What is between the brackets, apart from slices."""
    parts = (element.slice for element in subscript.slice)
    return [part.value for part in parts if isinstance(part, cst.Index) and not part.star]


def literal(node: Expression | None) -> object:
    """The value of a constant such as `-1.5` or `[1, 2]`, or else None."""
    try:
        return None if node is None else ast.literal_eval(f"({code(node)})")
    except (ValueError, SyntaxError, TypeError):
        return None


def number(node: Expression | None) -> int | float | None:
    value = literal(node)
    return value if isinstance(value, int | float) else None


def is_pure(node: Expression) -> bool:
    """Whether evaluating it once more, or at another moment, has no effect. Properties are trusted."""
    return not any(
        isinstance(part, _IMPURE) or (isinstance(part, cst.Call) and not _is_pure_call(part))
        for part in walk(node)
    )


def _is_pure_call(call: cst.Call) -> bool:
    name = call.func.attr if isinstance(call.func, cst.Attribute) else call.func
    return isinstance(name, cst.Name) and name.value in _PURE_CALLS and "out" not in (keywords(call) or ())


def operand(node: Expression) -> Expression:
    """In parentheses, unless it binds more tightly than any operator."""
    if node.lpar or isinstance(node, _ATOMS):
        return node
    return node.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])


def names_in(node: Node) -> list[cst.Name]:
    return [part for part in walk(node) if isinstance(part, cst.Name)]


def label(node: Expression) -> str:
    """A word for the value, from which to name a new variable."""
    if isinstance(node, cst.Name | cst.Attribute):
        return (node if isinstance(node, cst.Name) else node.attr).value.strip("_") or "value"
    if isinstance(node, cst.Subscript):
        key = literal(indices(node)[0]) if indices(node) else None
        return key if isinstance(key, str) and key.isidentifier() else label(node.value)
    if isinstance(node, cst.Call) and isinstance(node.func, cst.Attribute):
        inner = node.func.value
        return (
            f"{inner.value}_{node.func.attr.value}" if isinstance(inner, cst.Name) else node.func.attr.value
        )
    return "value"


def comments(node: Node) -> list[str]:
    return [part.value for part in walk(node) if isinstance(part, cst.Comment)]
