"""The tests and loops between the start of a function and a point in it."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from syncbench._source.points import Comprehension, Function, LoopStatement, Point, Scope

_Test = tuple[ast.expr, bool]
"""An expression, and whether it has to be true."""


@dataclass(frozen=True)
class Step:
    node: ast.AST
    scope: Scope
    is_true: bool | None = None
    """None for the start of a function or of a loop."""
    ends_loop: bool = False
    is_length: bool = False
    """It is what a `for` runs over, and no test."""
    alternatives: tuple[ast.expr, ...] = field(default=(), compare=False)
    """Tests that need not hold if this one does, as `b` in `a or b`."""


def steps_of(
    test: ast.expr, scope: Scope, is_true: bool = True, *, ends_loop: bool = False
) -> Iterator[Step]:
    """One for each operand of its `and`, `or` and `not`."""

    def split(node: ast.expr, is_true: bool, others: tuple[ast.expr, ...]) -> Iterator[Step]:
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            yield from split(node.operand, not is_true, others)
        elif isinstance(node, ast.BoolOp):
            is_any = isinstance(node.op, ast.Or) == is_true
            for value in node.values:
                rest = (each for each in node.values if is_any and each is not value)
                yield from split(value, is_true, (*others, *rest))
        else:
            yield Step(node, scope, is_true, ends_loop, alternatives=others)

    return split(test, is_true, ())


def steps_to(point: Point) -> Iterator[Step]:
    scope = point.scope

    def steps(tests: Iterable[_Test], *, ends_loop: bool = False) -> Iterator[Step]:
        for test, is_true in tests:
            yield from steps_of(test, scope, is_true, ends_loop=ends_loop)

    yield Step(scope.node, scope)
    for outer, inner in pairwise(point.path):
        if isinstance(outer, LoopStatement):
            if inner in outer.body or inner is getattr(outer, "test", None):
                yield Step(outer, scope)
                if isinstance(outer, ast.For):
                    yield Step(outer.iter, scope, is_true=True, ends_loop=True, is_length=True)
                own = [(outer.test, True)] if isinstance(outer, ast.While) else []
                exits = [test for each in outer.body for test in _exits(each, (ast.Break, ast.Return))]
                yield from steps([*own, *exits], ends_loop=True)
        elif isinstance(outer, Comprehension):
            if outer.generators[0].iter not in point.path:
                yield Step(outer, scope)
                yield Step(outer.generators[0].iter, scope, is_true=True, ends_loop=True, is_length=True)
            if inner not in outer.generators:
                yield from steps([(test, True) for each in outer.generators for test in each.ifs])
        elif isinstance(outer, ast.If | ast.IfExp) and inner is not outer.test:
            is_body = inner in outer.body if isinstance(outer, ast.If) else inner is outer.body
            yield from steps([(outer.test, is_body)])
        elif isinstance(outer, ast.BoolOp):
            earlier = outer.values[: outer.values.index(inner)]  # type: ignore[arg-type]
            yield from steps([(value, isinstance(outer.op, ast.And)) for value in earlier])
        for _, block in ast.iter_fields(outer):
            if isinstance(inner, ast.stmt) and isinstance(block, list) and inner in block:
                # A `return` in a loop ends the loop, which is told above.
                is_in_loop = any(
                    isinstance(each, LoopStatement) for each in point.path[: point.path.index(inner)]
                )
                for statement in block[: block.index(inner)]:
                    yield from steps(_exits(statement, (ast.Continue,) if is_in_loop else (ast.Return,)))


def _exits(node: ast.AST, kinds: tuple[type, ...], tests: tuple[_Test, ...] = ()) -> Iterator[_Test]:
    """The tests in a statement that have to come out so for none of those exits to be taken."""
    if isinstance(node, kinds):
        # One of the tests around it is enough to keep it from being taken.
        ways = [test if is_true else ast.UnaryOp(ast.Not(), test) for test, is_true in tests]
        yield ast.BoolOp(ast.Or(), ways), True
    elif isinstance(node, ast.If):
        for block, is_true in ((node.body, False), (node.orelse, True)):
            for statement in block:
                yield from _exits(statement, kinds, (*tests, (node.test, is_true)))
    elif not isinstance(node, Function | ast.expr):
        if isinstance(node, LoopStatement):
            kinds = (ast.Return,) if ast.Return in kinds else ()
        for child in ast.iter_child_nodes(node):
            yield from _exits(child, kinds, tests)
