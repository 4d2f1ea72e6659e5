"""The tests and loops that stand between the start of a program and one of its syncs."""

import ast
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from syncbench._events import Location
from syncbench._source.flow import Flow, Reads
from syncbench._source.points import (
    Comprehension,
    Function,
    LoopStatement,
    Point,
    Route,
    Scope,
    called_name,
    own_nodes,
    span_of,
)

ConditionKind = Literal["call", "for", "while", "data", "schedule", "flag"]
"""The start of a function, or of a loop. Or a test: of a value that was read from the device; of something
that a setting can make true more often, as `step % every == 0`; or of anything else."""
_TYPE_TESTS = ("isinstance", "hasattr", "callable")
_Test = tuple[ast.expr, bool]
"""An expression, and whether it has to be true."""


@dataclass(frozen=True, slots=True)
class Condition:
    kind: ConditionKind
    location: Location
    digest: str = ""
    code: str = ""
    """Of a test on data: a digest of all that it guards. Empty if the route leaves that code."""
    is_users: bool = False
    ends_loop: bool = False
    """It decides when the loop before it in the list ends."""
    guards_read: bool = False
    """The read that a test on data uses is behind it too, and so shows when it is true more often."""


@dataclass(frozen=True)
class _Step:
    node: ast.AST
    scope: Scope
    is_true: bool | None = None
    """None for the start of a function or of a loop."""
    ends_loop: bool = False
    is_length: bool = False
    """It is what a `for` runs over, and no test."""


class Conditions:
    """Those of the routes of one process. It is made when the process ends, and all its reads are known."""

    def __init__(self, routes: Sequence[Route], reads: Reads, of_shapes: Reads) -> None:
        self._routes = routes
        self._flow = Flow(routes, {number: routes[number] for number in reads}, of_shapes)
        self._steps_to = functools.cache(self._steps_that_matter)
        self._of_shapes = of_shapes
        self._kind = functools.cache(self._kind_of)
        self._code = functools.cache(_code_around)

    def on_route(self, number: int) -> list[Condition]:
        """Outermost first. Empty unless one of them tests data."""
        steps = self._steps(number)
        tests = [step for step in steps if step.is_true is not None]
        data = [step for step in tests if step.is_length or self._kind(step.node, step.scope) == "data"]
        if not data:
            return []
        reads = {read for step in data for read in self._flow.reads_in(step.node, step.scope)}
        before_reads = {step for read in reads for step in self._steps(read) if not step.ends_loop}
        return [
            self._condition(step, steps[at:], guards_read=step in before_reads)
            for at, step in enumerate(steps)
        ]

    def guarded_code(self) -> set[str]:
        """The `code` of each test on data, whether or not a sync was behind it in this run."""
        lengths = {
            self._code(node.iter, scope)[0]
            for scope in self._flow.scopes
            for node in scope.nodes
            if isinstance(node, ast.For | ast.comprehension) and self._has_length_from_data(node.iter, scope)
        }
        return lengths | {
            self._code(operand, scope)[0]
            for scope in self._flow.scopes
            for node in scope.nodes
            for test in _tests_in(node)
            for operand in _operands(test)
            if self._flow.reads_in(operand, scope) and self._kind(operand, scope) == "data"
        }

    def _steps(self, number: int) -> list[_Step]:
        return [step for point in reversed(self._routes[number]) for step in self._steps_to(point)]

    def _steps_that_matter(self, point: Point) -> list[_Step]:
        steps = _steps_to(point)
        return [
            each for each in steps if not each.is_length or self._has_length_from_data(each.node, each.scope)
        ]

    def _has_length_from_data(self, items: ast.AST, scope: Scope) -> bool:
        """As `range(n.item())` and `x[mask]` have. The length of `x.tolist()` was known without the read."""
        reads = self._flow.reads_in(items, scope, contents=False)
        return bool(reads if called_name(items) == "range" else reads & self._of_shapes)

    def _condition(self, step: _Step, onward: list[_Step], *, guards_read: bool) -> Condition:
        node, file = step.node, step.scope.file
        lines = [getattr(each, "lineno", 0) for each in (node, *getattr(node, "decorator_list", ()))]
        location = Location(file.name, min(lines), step.scope.name)
        if step.is_true is None and isinstance(node, ast.For | ast.AsyncFor | Comprehension):
            parts = node.generators if isinstance(node, Comprehension) else [node]
            return Condition("for", location, file.digest(part.iter for part in parts))
        if step.is_true is None:
            return Condition("while" if isinstance(node, ast.While) else "call", location)
        kind = "data" if step.is_length else self._kind(node, step.scope)
        code, covered = self._code(node, step.scope) if kind == "data" else ("", [])
        if any(
            each.scope.file.is_users and each.scope.node not in (step.scope.node, *covered) for each in onward
        ):
            code = ""
        return Condition(
            kind,
            location,
            f"{'+' if step.is_true else '-'}{file.digest([node, *_definitions(node, step.scope)])}",
            code,
            is_users=file.is_users,
            ends_loop=step.ends_loop,
            guards_read=guards_read,
        )

    def _kind_of(self, node: ast.AST, scope: Scope) -> ConditionKind:
        """A variable that holds a test is judged by that test."""
        meant = [each for value in _definitions(node, scope) for each in _operands(value)]
        if any(self._own_kind(each, scope) == "schedule" for each in meant):
            return "schedule"
        return self._own_kind(node, scope)

    def _own_kind(self, node: ast.AST, scope: Scope) -> ConditionKind:
        is_identity = isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot)
        if is_identity or called_name(node) in _TYPE_TESTS:
            return "flag"
        has_setting = len(set(_variables(node, scope))) > 1
        if has_setting and any(isinstance(each, ast.Mod) for each in ast.walk(node)):
            return "schedule"
        if self._flow.reads_in(node, scope, contents=isinstance(node, ast.Compare | ast.Call)):
            return "data"
        # A library tests a great many things that never change, and its version tells when it does.
        if not scope.file.is_users:
            return "flag"
        return (
            "schedule"
            if has_setting or any(_may_be_anything(each, scope) for each in ast.walk(node))
            else "flag"
        )


def _steps_to(point: Point) -> Iterator[_Step]:
    scope = point.scope

    def steps(tests: Iterator[_Test] | list[_Test], *, ends_loop: bool = False) -> Iterator[_Step]:
        for test, is_true in tests:
            yield from (_Step(operand, scope, is_true, ends_loop) for operand in _operands(test))

    yield _Step(scope.node, scope)
    for outer, inner in pairwise(point.path):
        if isinstance(outer, LoopStatement):
            if inner in outer.body or inner is getattr(outer, "test", None):
                yield _Step(outer, scope)
                if isinstance(outer, ast.For):
                    yield _Step(outer.iter, scope, is_true=True, ends_loop=True, is_length=True)
                own = [(outer.test, True)] if isinstance(outer, ast.While) else []
                exits = [test for each in outer.body for test in _exits(each, (ast.Break, ast.Return))]
                yield from steps([*own, *exits], ends_loop=True)
        elif isinstance(outer, Comprehension):
            if outer.generators[0].iter not in point.path:
                yield _Step(outer, scope)
                yield _Step(outer.generators[0].iter, scope, is_true=True, ends_loop=True, is_length=True)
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
        yield from tests
    elif isinstance(node, ast.If):
        for block, is_true in ((node.body, False), (node.orelse, True)):
            for statement in block:
                yield from _exits(statement, kinds, (*tests, (node.test, is_true)))
    elif not isinstance(node, Function | ast.expr):
        if isinstance(node, LoopStatement):
            kinds = (ast.Return,) if ast.Return in kinds else ()
        for child in ast.iter_child_nodes(node):
            yield from _exits(child, kinds, tests)


def _tests_in(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.If | ast.IfExp | ast.While):
        return [node.test]
    return node.ifs if isinstance(node, ast.comprehension) else []


def _operands(test: ast.expr) -> Iterator[ast.expr]:
    if isinstance(test, ast.BoolOp):
        for value in test.values:
            yield from _operands(value)
    elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from _operands(test.operand)
    else:
        yield test


def _definitions(node: ast.AST, scope: Scope) -> list[ast.expr]:
    """What the function assigns to a variable that is tested as it stands."""
    if not isinstance(node, ast.Name | ast.Attribute):
        return []
    assigned = (each for each in scope.bindings if not isinstance(each.node, ast.Call) and not each.is_item)
    return [
        each.value
        for each in assigned
        if type(each.target) is type(node) and ast.unparse(each.target) == ast.unparse(node)
    ]


def _variables(node: ast.AST, scope: Scope) -> Iterator[str]:
    """`args.every` is one, and a constant of the module is none, since the digest holds its value."""
    if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
        if (text := ast.unparse(node)) not in scope.file.constants:
            yield text
    elif isinstance(node, ast.Call) and not (node.args or node.keywords):
        yield ast.unparse(node)
    else:
        for child in ast.iter_child_nodes(node):
            if child is not getattr(node, "func", None):
                yield from _variables(child, scope)


def _may_be_anything(node: ast.AST, scope: Scope) -> bool:
    """Whether it is a call that could keep a schedule. `dist.get_rank()` is given nothing to go by."""
    if not isinstance(node, ast.Call):
        return False
    names = (each.id for each in ast.walk(node) if isinstance(each, ast.Name))
    return any(name in scope.file.bindings for name in names)


def _code_around(test: ast.AST, scope: Scope) -> tuple[str, list[ast.AST]]:
    """A test's statement, what its exits skip and the file's functions that they call, with a digest."""
    point = scope.file.point_at(span_of(test))  # type: ignore[arg-type]
    path = point.path if point else (scope.node,)
    guarded = next((each for each in reversed(path) if isinstance(each, ast.stmt)), scope.node)
    if any(isinstance(each, ast.Break | ast.Continue | ast.Return) for each in own_nodes(guarded)):
        guarded = next((each for each in reversed(path) if isinstance(each, LoopStatement)), scope.node)
    found = [guarded]
    for node in found:
        for name in map(called_name, ast.walk(node)):
            found += (each for each in scope.file.functions.get(name, ()) if each not in found)
    return scope.file.digest(found), found
