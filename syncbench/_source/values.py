"""Which values a sync is about, so that a read that was put off can be told from an unrelated one.

A value goes by a digest of its text and its function. One sync takes over from another if what it
`gathers` includes something that the other `reads`. Only the operations listed here carry a value on, so an
unknown one makes two syncs unrelated.
"""

import ast
from collections.abc import Iterable, Iterator

from syncbench._source.points import Binding, Comprehension, Function, Route, Scope, called_name, digest_of

_COPYING = """
    item tolist numpy cpu cuda to detach clone contiguous float double long int bool reshape view flatten
    squeeze unsqueeze unbind values items list tuple dict zip enumerate reversed sorted map iter tensor
    as_tensor array asarray print format str repr round
"""
_GATHERING = (
    "stack cat concat concatenate hstack vstack sum mean max min amax amin maximum minimum any all where"
)
_COPIES = frozenset(_COPYING.split())
"""They give the same numbers, in another place, type or order."""
_GATHERS = _COPIES | frozenset(_GATHERING.split())
_COLLECTS = ("append", "extend", "add", "insert", "setdefault", "add_", "copy_")
_ARITHMETIC = ast.Add | ast.Sub | ast.Mult | ast.Div | ast.BitOr | ast.BitAnd


def reads(route: Route) -> set[str]:
    """What a sync waits for, what that is an item of, and where the result goes."""
    return _Values(route, gathers=False).found


def gathers(route: Route) -> set[str]:
    """What a sync waits for, what that was added up or collected from, and where the result is assigned."""
    return _Values(route, gathers=True).found


class _Values:
    def __init__(self, route: Route, *, gathers: bool) -> None:
        self.found: set[str] = set()
        self._route, self._gathers = route, gathers
        self._seen: set[tuple[ast.AST, int]] = set()
        if route:
            self._follow(route[0].node, 0)
            self._follow_result()
            self._follow_whole(route[0].node)

    def _follow(self, node: ast.AST, depth: int) -> None:
        if (node, depth) in self._seen or not isinstance(node, ast.expr) or isinstance(node, ast.Constant):
            return
        self._seen.add((node, depth))
        point = self._route[depth]
        name = self._note(node, point.scope)
        for part in self._parts(node, depth):
            self._follow(part, depth)
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            for binding in point.scope.bindings:
                if self._carries(binding, depth) and name in (
                    _name(each, point.scope) for each in _containers(binding.target)
                ):
                    self._follow(binding.value, depth)
        if isinstance(node, ast.Name) and depth + 1 < len(self._route):
            call = self._route[depth + 1].node
            if argument := point.scope.arguments(call).get(node.id):
                self._follow(argument, depth + 1)
            elif self._gathers and node.id == point.scope.receiver:
                self._follow(getattr(getattr(call, "func", call), "value", call), depth + 1)

    def _carries(self, binding: Binding, depth: int) -> bool:
        if not binding.is_item:
            if isinstance(binding.node, ast.Call):
                return self._gathers and called_name(binding.node) in _COLLECTS
            return self._gathers or called_name(binding.value) in _COPIES
        if self._gathers:  # a loader's batch is no sum of the others
            return isinstance(binding.node, ast.comprehension)
        return any(
            binding.node in (each, *getattr(each, "generators", ())) for each in self._route[depth].path
        )

    def _parts(self, node: ast.expr, depth: int) -> Iterator[ast.AST]:
        """The expressions whose values are still to be seen in that of `node`."""
        match node:
            case ast.Call(func=function):
                receiver = [function.value] if isinstance(function, ast.Attribute) else []
                if called_name(node) in (_GATHERS if self._gathers else _COPIES):
                    # The arguments of `x.to(device)` or `torch.stack(xs, dim)` after the values are settings.
                    is_method = receiver and _is_value(receiver[0], self._route[depth].scope)
                    yield from receiver if is_method and called_name(node) != "format" else node.args
                elif not self._gathers and self._is_of_an_item(node, depth):
                    yield from receiver
            case ast.BinOp(left=left, op=op, right=right):
                if isinstance(op, _ARITHMETIC | ast.Mod):
                    yield from (left, right)
            case ast.Compare(left=left, comparators=others):
                if depth == 0 and node in self._route[0].path:
                    yield from (left, *others)
            case ast.Attribute(value=value):
                if self._gathers or self._is_of_an_item(node, depth):
                    yield value
            case ast.Subscript(value=value, slice=index):
                if self._gathers or not isinstance(getattr(index, "value", None), str):
                    yield value
                if depth == 0 and node is self._route[0].node:  # it waits for its index
                    yield index
            case ast.IfExp(body=body, orelse=other):
                yield from (body, other)
            case ast.Dict(values=values):
                yield from values
            case ast.Tuple() | ast.List() | ast.Starred() | ast.UnaryOp() | ast.NamedExpr() | ast.BoolOp():
                yield from ast.iter_child_nodes(node)
            case ast.JoinedStr() | ast.FormattedValue():
                yield from ast.iter_child_nodes(node)
            case _ if isinstance(node, Comprehension):
                yield node.value if isinstance(node, ast.DictComp) else node.elt

    def _is_of_an_item(self, node: ast.AST, depth: int) -> bool:
        """As `row.max()` or `rows[i].max()` is, which one operation on all the rows can replace."""
        while isinstance(node, ast.Call | ast.Attribute):
            node = node.func if isinstance(node, ast.Call) else node.value
        bindings = self._route[depth].scope.bindings
        items = {
            getattr(each.target, "id", "") for each in bindings if each.is_item and self._carries(each, depth)
        }
        return any(isinstance(each, ast.Name) and each.id in items for each in ast.walk(node))

    def _follow_whole(self, node: ast.AST) -> None:
        """A copy of a whole value answers any question about it, such as `y.isnan() or y.max() > 1`."""
        scope = self._route[0].scope
        parts: Iterable[ast.AST] = ()
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and _is_value(node, scope):
            self.found.add(digest_of(f"all of {_name(node, scope)}"))
        elif isinstance(node, ast.Call):
            owner = node.func.value if isinstance(node.func, ast.Attribute) else node.func
            if not self._gathers or called_name(node) in (*_COPIES, "stack", "cat"):
                parts = node.args if not _is_value(owner, scope) else [owner] * (owner is not node.func)
        elif isinstance(node, ast.List | ast.Tuple) or not self._gathers:
            parts = ast.iter_child_nodes(node)
        for part in parts:
            self._follow_whole(part)

    def _follow_result(self) -> None:
        for point in self._route:
            for binding in point.scope.bindings:
                is_kept = not isinstance(binding.node, ast.Call) or called_name(binding.node) in _COLLECTS
                if binding.value in point.path and (is_kept or not self._gathers):
                    for target in _containers(binding.target):
                        self._note(target, point.scope)
            if not any(isinstance(each, ast.Return) for each in point.path):
                return

    def _note(self, node: ast.expr, scope: Scope) -> str:
        name = _name(node, scope)
        if _is_value(node, scope) and getattr(node, "id", "") != scope.receiver:
            self.found.add(digest_of(name))
        return name


def _containers(target: ast.expr) -> Iterator[ast.expr]:
    """A target, and `losses` for `losses[step]`. A fixed key names a value of its own."""
    yield target
    if isinstance(target, ast.Subscript) and not isinstance(target.slice, ast.Constant):
        yield from _containers(target.value)


def _is_value(node: ast.AST, scope: Scope) -> bool:
    """A module or a builtin is none, and nor is a constant."""
    if not isinstance(node, ast.Name):
        return True
    return node.id in scope.file.bindings and node.id not in scope.file.constants


def _name(node: ast.expr, scope: Scope) -> str:
    """A global, or an attribute of a method's own object, is one value in all functions."""
    root = node
    while isinstance(root, ast.Attribute | ast.Subscript):
        root = root.value
    name = getattr(root, "id", None)
    is_shared = name is not None and (name == scope.receiver or name not in scope.variables)
    return f"{scope.name if isinstance(scope.node, Function) and not is_shared else ''}:{ast.unparse(node)}"
