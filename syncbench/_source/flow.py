"""Where the values that a program read from the device go on to, in the functions that led to its syncs.

It follows assignments, arguments and returned values, in any order. The run says which expressions read,
and which call reached which function. One of the user's that is only handed a value is found by its name.
"""

import ast
import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from syncbench._source.points import Binding, Function, Route, Scope, called_name

Reads = frozenset[int]
"""The numbers of the routes whose reads a value derives from."""
_NONE: Reads = frozenset()
_SIZES = ("len", "size", "numel", "dim", "shape", "ndim")


class _Mention(NamedTuple):
    key: Hashable
    is_contents: bool
    is_size: bool


class Flow:
    """The reads that each variable of a process's routes may derive from. It is complete once it is made."""

    def __init__(
        self,
        routes: Iterable[Route],
        reads: Mapping[int, Route],
        of_shapes: Reads,
        callees: Callable[[ast.Call, Scope], list[Scope]],
    ) -> None:
        """`of_shapes` are those of `reads` that gave a tensor its size, so that `len` of it is data too."""
        routes = list(routes)
        self.scopes = list(dict.fromkeys(point.scope for route in routes for point in route))
        self._of_shapes = of_shapes
        self._found: defaultdict[Hashable, Reads] = defaultdict(frozenset)
        """By expression, by variable, or by ("in", variable) for what was only put into a container."""
        self._mentions = functools.cache(lambda node, scope: list(_mentions(node, scope)))
        returned = functools.cache(lambda scope: list(_returned(scope.node)))
        for number, route in reads.items():
            self._found[route[0].node] |= {number}
        calls = {
            (inner.scope, outer.scope, outer.node) for route in routes for inner, outer in pairwise(route)
        }
        reached = {call for _, _, call in calls}
        self._has_grown = bool(reads)
        while self._has_grown:
            self._has_grown = False
            for scope in self.scopes:
                for binding in scope.bindings:
                    self._bind(binding, scope)
                for given in self._calls_given_reads(scope, besides=reached):
                    reached.add(given)
                    for callee in callees(given, scope):
                        calls.add((callee, scope, given))
                        self.scopes += [callee] * (callee not in self.scopes)
            for callee, caller, call in calls:
                for name, value in callee.arguments(call).items():
                    self._add((callee, name), self.reads_in(value, caller, contents=False))
                    self._add(("in", (callee, name)), self.reads_in(value, caller))
                for part in returned(callee):
                    self._add(call, self.reads_in(part, callee))

    def reads_in(self, node: ast.AST, scope: Scope, *, contents: bool = True) -> Reads:
        """With `contents`, a list or a meter stands for the values that were put into it."""
        found = _NONE
        for key, is_contents, is_size in self._mentions(node, scope):
            if key in self._found and (contents or not is_contents):
                found |= self._found[key] & self._of_shapes if is_size else self._found[key]
        return found

    def _calls_given_reads(self, scope: Scope, besides: set[ast.AST]) -> Iterator[ast.Call]:
        calls = (node for node in scope.nodes if isinstance(node, ast.Call) and node not in besides)
        for call in calls if scope.file.is_users else ():
            if any(self.reads_in(each, scope) for each in (*call.args, *call.keywords)):
                yield call

    def _bind(self, binding: Binding, scope: Scope) -> None:
        if reads := self.reads_in(binding.value, scope):
            target, is_inside = binding.target, isinstance(binding.node, ast.Call)
            while isinstance(target, ast.Subscript):
                target, is_inside = target.value, True
            if variable := _variable(target, scope):
                self._add(("in", variable) if is_inside else variable, reads)

    def _add(self, key: Hashable, reads: Reads) -> None:
        if reads and not reads <= self._found[key]:
            self._found[key] |= reads
            self._has_grown = True


def _mentions(
    node: ast.AST, scope: Scope, *, contents: bool = True, is_size: bool = False
) -> Iterator[_Mention]:
    is_size = is_size or (called_name(node) or getattr(node, "attr", "")) in _SIZES
    yield _Mention(node, False, is_size)
    if variable := _variable(node, scope):
        yield _Mention(variable, False, is_size)
        if contents:
            yield _Mention(("in", variable), True, is_size)
    for child in ast.iter_child_nodes(node):
        # A logger that was given a loss does not answer `is_due(step)` from it.
        is_asked = isinstance(node, ast.Call) and child is node.func and bool(node.args or node.keywords)
        if not isinstance(child, ast.expr_context | ast.Constant):
            yield from _mentions(child, scope, contents=contents and not is_asked, is_size=is_size)


def _returned(node: ast.AST) -> Iterator[ast.AST]:
    """What a function's result is made of. A test that picks a constant to return is part of that."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return):
            yield child
        elif not isinstance(child, ast.expr | Function):
            inner = list(_returned(child))
            yield from inner
            values = (each.value for each in inner if isinstance(each, ast.Return))
            if isinstance(child, ast.If) and any(isinstance(value, ast.Constant) for value in values):
                yield child.test


def _variable(node: ast.AST, scope: Scope) -> Hashable:
    """Attributes of one name are taken for one variable, within a file."""
    if isinstance(node, ast.Attribute):
        return scope.file, f".{node.attr}"
    if not isinstance(node, ast.Name) or node.id == scope.receiver:
        return None
    is_local = isinstance(scope.node, Function) and node.id in scope.variables
    return (scope if is_local else scope.file), node.id
