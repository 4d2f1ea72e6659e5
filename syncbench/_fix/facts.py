"""What kinds of value the expressions around the sites have. One run of marked-up files tells.

Syntax cannot say whether `x.to(device)` moves a tensor or a module, or whether `x[i]` has a mask.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import libcst as cst
import msgspec

from syncbench._fix.source import Source
from syncbench._fix.syntax import Expression, Node, is_pure, literal, one_line, own_nodes, walk

NUMBERS = ("bool", "int", "float")
INTEGERS = ("int8", "int16", "int32", "int64")

_PROBE = "__syncbench_probe__"
_WATCHED = (
    cst.Name,
    cst.Attribute,
    cst.Subscript,
    cst.Call,
    cst.BinaryOperation,
    cst.UnaryOperation,
    cst.Comparison,
    cst.IfExp,
    cst.List,
    cst.ListComp,
)
_NO_VALUES = (
    cst.Annotation,
    cst.AsName,
    cst.Decorator,
    cst.Del,
    cst.Global,
    cst.Import,
    cst.ImportFrom,
    cst.MatchPattern,
    cst.Nonlocal,
    cst.Parameters,
    cst.TypeAlias,
    cst.TypeParameters,
)


class Value(msgspec.Struct, frozen=True):
    """One kind of value, as `_capture.probe` describes it."""

    type: str
    """"tensor", "array", "optimizer", a plain type's name, "other", or "error" if it raised."""
    dtype: str = ""
    """Of a list or a tuple: the type of its items."""
    ndim: int = 0
    sizes: tuple[int, ...] | None = None
    """A tensor's shape, or an int's value. None once it has varied a lot."""
    on_device: bool = False
    pinned: bool = False
    large: bool = False
    """Over 1 MiB, so that a `non_blocking` upload from pageable memory would stall."""
    requires_grad: bool = False
    from_loader: bool = False
    made_at: tuple[str, int] | None = None
    """The file and line that built this optimizer, or this batch's loader."""


class Seen(frozenset[Value]):
    """All the kinds of value that one expression had. Empty if it never ran."""

    def are(self, *types: str, **fields: object) -> bool:
        """Whether it ran, and each value had one of these types and all these fields."""
        return bool(self) and all(
            value.type in types and all(getattr(value, name) == wanted for name, wanted in fields.items())
            for value in self
        )

    def each(self, field: str) -> set[Any]:
        return {getattr(value, field) for value in self}

    def only(self, field: str) -> Any:
        """The field, if it was always the same, or else None."""
        return next(iter(found)) if len(found := self.each(field)) == 1 else None


class Facts:
    def __init__(self, log: Path) -> None:
        self._log = log
        self._nodes: list[Node] = [cst.Pass()]
        """By their numbers in the log, which are negative for what was only peeked at. So none is 0."""
        self._added_lines: dict[str, int] = {}
        self._values: defaultdict[Node, set[Value]] = defaultdict(set)
        self._reached: set[Node] = set()

    def __getitem__(self, node: Node) -> Seen:
        constant = literal(node) if isinstance(node, Expression) and node not in self._values else None
        if constant is not None:
            return Seen([_constant(constant)])
        return Seen(self._values.get(node, ()))

    def was_reached(self, node: Expression) -> bool:
        """Whether the program evaluated it, or what it indexes. A peek into a branch does not count."""
        return node in self._reached or (isinstance(node, cst.Subscript) and self.was_reached(node.value))

    def is_script(self, source: Source) -> bool:
        """Whether the file ran as the main program only, so that no other code imports its variables."""
        return self[source.module.body[0]].are("script")

    def marked_up(self, source: Source, statements: Collection[Node]) -> bytes:
        """The file, made to log the values in and around these statements."""
        module = source.module.visit(_Marker(source, statements, self._nodes))
        start = next(i for i, statement in enumerate(source.module.body) if not _must_come_first(statement))
        self._added_lines[source.path] = source.line(source.module.body[start])
        arguments = f"__file__, {source.path.count('/')}, {str(self._log)!a}"
        self._nodes.append(source.module.body[0])
        header = (
            f"from syncbench._capture.probe import probe_for as {_PROBE}; {_PROBE} = {_PROBE}({arguments}); "
            f"{_PROBE}.module({len(self._nodes) - 1}, __name__)"
        )
        body = [*module.body[:start], cst.parse_statement(header), *module.body[start:]]
        return module.with_changes(body=body).bytes

    def read_log(self) -> None:
        for line in self._log.read_bytes().splitlines() if self._log.exists() else ():
            with suppress(msgspec.DecodeError):  # a process was killed in mid-line
                number, value = msgspec.json.decode(line, type=tuple[int, Value])
                if value.made_at:
                    path, at = value.made_at
                    made_at = path, at - (at > self._added_lines.get(path, at))
                    value = msgspec.structs.replace(value, made_at=made_at)
                self._values[self._nodes[abs(number)]].add(value)
                if number > 0:
                    self._reached.add(self._nodes[number])


def _constant(value: object) -> Value:
    if isinstance(value, list | tuple):
        items = {type(item).__name__ for item in value} or {"int"}
        return Value(type(value).__name__, dtype=items.pop() if len(items) == 1 else "mixed")
    return Value(type(value).__name__, sizes=(value,) if type(value) is int else None)


def _must_come_first(statement: Node) -> bool:
    """A docstring, or an import from `__future__`."""
    first = statement.body[0] if isinstance(statement, cst.SimpleStatementLine) else None
    if isinstance(first, cst.ImportFrom):
        return first.module is not None and one_line(first.module) == "__future__"
    return isinstance(first, cst.Expr) and isinstance(first.value, cst.BaseString)


class _Marker(cst.CSTTransformer):
    """Wraps expressions in calls to the probe, without moving a line."""

    def __init__(self, source: Source, statements: Collection[Node], nodes: list[Node]) -> None:
        self._source, self._nodes = source, nodes
        self._around = {node for statement in statements for node in source.ancestors(statement)}
        self._at_sites = {node for statement in statements for node in own_nodes(statement)}

    def on_visit(self, node: Node) -> bool:
        if isinstance(node, cst.FunctionDef | cst.ClassDef):
            return node in self._around or node in self._at_sites
        # The text of `f"{x=}"` is part of its value.
        is_quoted = isinstance(node, cst.FormattedStringExpression) and node.equal
        return not (is_quoted or isinstance(node, _NO_VALUES))

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if original_node in self._at_sites and isinstance(original_node, cst.If | cst.IfExp):
            updated_node = updated_node.with_changes(test=self._peeking(original_node, updated_node.test))
        if isinstance(original_node, cst.AugAssign) and is_pure(original_node.target):
            value = self._after_peeking([original_node.target], updated_node.value)
            updated_node = updated_node.with_changes(value=value)
        if not self._has_value(original_node):
            return updated_node
        number = cst.Integer(str(self._number(original_node)))
        return _bracketed(cst.Call(cst.Name(_PROBE), [cst.Arg(number), cst.Arg(updated_node)]))

    def _has_value(self, node: Node) -> bool:
        if not (isinstance(node, _WATCHED) and self._source.is_read(node)):
            return False
        parent = self._source.parent(node)
        if isinstance(node, cst.Name) and (node is getattr(parent, "name", None) or node.value == "super"):
            return False
        is_called = isinstance(parent, cst.Call) and parent.func is node
        return not is_called and (not isinstance(node, cst.Name) or self._source.is_variable(node))

    def _peeking(self, branch: cst.If | cst.IfExp, test: Expression) -> Expression:
        if any(isinstance(node, cst.FormattedString) for node in self._source.ancestors(branch)):
            return test  # before Python 3.12, the quotes of what we add could end the string
        return self._after_peeking([node for node in _skippable(branch) if is_pure(node)], test)

    def _after_peeking(self, nodes: list[Expression], value: Expression) -> Expression:
        items = ", ".join(f"-{self._number(node)}: lambda: {one_line(node)}" for node in nodes)
        peek = cst.parse_expression(f"{_PROBE}.peek({{{items}}})")
        return _bracketed(cst.BooleanOperation(peek, cst.Or(), _bracketed(value)))

    def _number(self, node: Node) -> int:
        self._nodes.append(node)
        return len(self._nodes) - 1


def _skippable(branch: cst.If | cst.IfExp) -> Iterator[Expression]:
    """The later operands of its condition, and both sides of the assignments directly inside it."""
    for node in walk(branch.test):
        if isinstance(node, cst.BooleanOperation):
            yield node.right
    if isinstance(branch, cst.IfExp):
        yield from (branch.body, branch.orelse)
        return
    for node in walk(branch, lambda node: isinstance(node, cst.BaseCompoundStatement)):
        if isinstance(node, cst.AugAssign | cst.AssignTarget) and not isinstance(
            node.target, cst.Tuple | cst.List
        ):
            yield node.target
        if isinstance(node, cst.AugAssign | cst.Assign):
            yield node.value


def _bracketed(node: Expression) -> Expression:
    return node.with_changes(lpar=[cst.LeftParen(), *node.lpar], rpar=[*node.rpar, cst.RightParen()])
