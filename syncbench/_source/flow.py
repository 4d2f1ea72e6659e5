"""Where the values that a program read from the device go on to, in the functions that led to its syncs.

It follows assignments, arguments and returned values, in any order. The run says which expressions read,
and which call reached which function, so no name has to be guessed at.
"""

import ast
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import pairwise

from syncbench._source.points import Binding, Function, Route, Scope, called_name, own_nodes

Reads = frozenset[int]
"""The numbers of the routes whose reads a value derives from."""
_NONE: Reads = frozenset()
_SIZES = ("len", "size", "numel", "dim", "shape", "ndim")


class Flow:
    def __init__(self, routes: Iterable[Route], reads: Mapping[int, Route], of_shapes: Reads) -> None:
        """`of_shapes` are those of `reads` that gave a tensor its size, so that `len` of it is data too."""
        routes = list(routes)
        self.scopes = list(dict.fromkeys(point.scope for route in routes for point in route))
        self._of_shapes = of_shapes
        self._found: defaultdict[Hashable, Reads] = defaultdict(frozenset)
        """By expression, by variable, or by ("in", variable) for what was only put into a container."""
        for number, route in reads.items():
            self._found[route[0].node] |= {number}
        calls = {
            (inner.scope, outer.scope, outer.node) for route in routes for inner, outer in pairwise(route)
        }
        self._has_grown = bool(reads)
        while self._has_grown:
            self._has_grown = False
            for scope in self.scopes:
                for binding in scope.bindings:
                    self._bind(binding, scope)
            for callee, caller, call in calls:
                for name, value in callee.arguments(call).items():
                    self._add((callee, name), self.reads_in(value, caller, contents=False))
                    self._add(("in", (callee, name)), self.reads_in(value, caller))
                self._add(call, self._returned(callee.node, callee))

    def reads_in(self, node: ast.AST, scope: Scope, *, contents: bool = True) -> Reads:
        """With `contents`, a list or a meter stands for the values that were put into it."""
        found = self._found.get(node, _NONE)
        if variable := _variable(node, scope):
            found |= self._found.get(variable, _NONE)
            found |= self._found.get(("in", variable), _NONE) if contents else _NONE
        children: Sequence[ast.AST] = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Call) and (node.args or node.keywords):
            # A logger that was given a loss does not answer `is_due(step)` from it.
            found |= self.reads_in(node.func, scope, contents=False)
            children = children[1:]
        inside = _NONE.union(*(self.reads_in(child, scope, contents=contents) for child in children))
        is_size = (called_name(node) or getattr(node, "attr", "")) in _SIZES
        return (found | inside) & self._of_shapes if is_size else found | inside

    def _bind(self, binding: Binding, scope: Scope) -> None:
        if reads := self.reads_in(binding.value, scope):
            target, is_inside = binding.target, isinstance(binding.node, ast.Call)
            while isinstance(target, ast.Subscript):
                target, is_inside = target.value, True
            if variable := _variable(target, scope):
                self._add(("in", variable) if is_inside else variable, reads)

    def _returned(self, node: ast.AST, scope: Scope) -> Reads:
        """A test that picks one `return` of several gives the value too."""
        found = _NONE
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.Return):
                found |= self.reads_in(child, scope)
            elif not isinstance(child, ast.expr | Function):
                found |= self._returned(child, scope)
                if isinstance(child, ast.If) and (tested := self.reads_in(child.test, scope)):
                    returns = (each.value for each in own_nodes(child) if isinstance(each, ast.Return))
                    found |= tested if any(isinstance(value, ast.Constant) for value in returns) else _NONE
        return found

    def _add(self, key: Hashable, reads: Reads) -> None:
        if reads and not reads <= self._found[key]:
            self._found[key] |= reads
            self._has_grown = True


def _variable(node: ast.AST, scope: Scope) -> Hashable:
    """Attributes of one name are taken for one variable, within a file."""
    if isinstance(node, ast.Attribute):
        return scope.file, f".{node.attr}"
    if not isinstance(node, ast.Name) or node.id == scope.receiver:
        return None
    is_local = isinstance(scope.node, Function) and node.id in scope.variables
    return (scope if is_local else scope.file), node.id
