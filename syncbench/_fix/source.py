"""One parsed file, and what can be told about its names without running it."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import libcst as cst
from libcst import metadata

from syncbench._fix.syntax import Expression, Node, method_call

Position = tuple[float, float]
LOOPS = (cst.For, cst.While)
FUNCTIONS = (cst.FunctionDef, cst.Lambda)
STATEMENTS = (cst.SimpleStatementLine, cst.BaseCompoundStatement)

_LIST_CHANGES = ("append", "clear", "extend", "insert", "pop", "remove")
_END_OF_FILE = (math.inf, 0)


class Origin(NamedTuple):
    """What a variable was given: `value`, or the item of it that an unpacking took."""

    value: Expression
    item: int | None = None


def statement_lines(positions: Mapping[Node, metadata.CodeRange]) -> dict[int, Node]:
    """The innermost statement on each line."""
    spans = [(node, span) for node, span in positions.items() if isinstance(node, STATEMENTS)]
    spans.sort(key=lambda pair: pair[1].start.line)
    return {line: node for node, span in spans for line in range(span.start.line, span.end.line + 1)}


class Source:
    """A parsed file. It never changes: after a round of edits, `Files` parses the new text."""

    def __init__(self, path: str, content: bytes) -> None:
        self.path = path
        """From the root of the repository."""
        self.content = content
        self.module = cst.parse_module(content)
        self._wrapper = metadata.MetadataWrapper(self.module, unsafe_skip_copy=True)
        self._positions = self._wrapper.resolve(metadata.PositionProvider)
        self._parents = self._wrapper.resolve(metadata.ParentNodeProvider)
        self._statements = statement_lines(self._positions)

    def __contains__(self, node: Node) -> bool:
        return node in self._parents

    def statement_at(self, line: int) -> Node | None:
        return self._statements.get(line)

    def line(self, node: Node) -> int:
        return self._positions[node].start.line

    def start(self, node: Node) -> Position:
        return self._positions[node].start.line, self._positions[node].start.column

    def end(self, node: Node) -> Position:
        return self._positions[node].end.line, self._positions[node].end.column

    def parent(self, node: Node) -> Node:
        return self._parents[node]

    def ancestors(self, node: Node) -> Iterator[Node]:
        """Innermost first."""
        while node in self._parents:
            node = self._parents[node]
            yield node

    def statement_of(self, node: Node) -> Node:
        return next(each for each in (node, *self.ancestors(node)) if isinstance(each, STATEMENTS))

    def function_of(self, node: Node) -> Node | None:
        return next((each for each in self.ancestors(node) if isinstance(each, FUNCTIONS)), None)

    def is_in_class_body(self, node: Node) -> bool:
        return isinstance(self._scope(node), metadata.ClassScope)

    def is_read(self, node: Node) -> bool:
        """As opposed to being assigned to or deleted."""
        context = self._wrapper.resolve(metadata.ExpressionContextProvider).get(node)
        return context not in (metadata.ExpressionContext.STORE, metadata.ExpressionContext.DEL)

    def is_variable(self, name: cst.Name) -> bool:
        """As opposed to an attribute's name or a keyword."""
        parent = self.parent(name)
        return name is not getattr(parent, "attr", None) and name is not getattr(parent, "keyword", None)

    def called(self, node: Node) -> str:
        """The full name of the imported or built-in function that `node` calls, or else ""."""
        return self.full_name(node.func) if isinstance(node, cst.Call) else ""

    def full_name(self, node: Expression) -> str:
        """Of something that is imported or built in, such as "torch.bool", or else ""."""
        if not isinstance(_root(node), cst.Name):
            return ""
        names = self._scope(node).get_qualified_names_for(node)
        if len(names) != 1 or (name := next(iter(names))).source == metadata.QualifiedNameSource.LOCAL:
            return ""
        return name.name

    def unused_name(self, name: str, taken: Collection[str] = ()) -> str:
        names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        return next(each for each in names if each not in self._names and each not in taken)

    def torch_name(self, node: Node) -> str | None:
        """What the module `torch` is called at `node`."""
        scope = self._scope(node)
        aliases = (name for name in self._names if isinstance(self.parent(self._names[name][0]), cst.AsName))
        for name in ("torch", *aliases):
            is_imported = any(isinstance(each, metadata.ImportAssignment) for each in scope[name])
            full_names = {each.name for each in scope.get_qualified_names_for(name)}
            if is_imported and full_names == {"torch"}:
                return name
        return None

    def mentions(self, name: cst.Name) -> list[cst.Name]:
        """Every place that names the same variable, in order. An attribute's name has none."""
        if not self.is_variable(name):
            return []
        variable = self._scope(name)[name.value]
        return [other for other in self._names[name.value] if self._scope(other)[name.value] == variable]

    def values(self, name: cst.Name) -> list[Expression] | None:
        """All that the variable may hold here. None unless plain assignments alone give it its values."""
        if (origin := self.origin(name)) and origin.item is None:
            return [origin.value]
        origins = [self.assigned(each) for each in self.mentions(name) if self._binds(each)]
        values = [origin.value for origin in origins if origin and origin.item is None]
        return values if len(values) == len(origins) == len(self._scope(name)[name.value]) else None

    def is_bound_at(self, name: str, before: Node) -> bool:
        """Whether the variable is sure to have a value when the statement `before` starts."""
        around, variable = list(self.ancestors(before)), self._scope(before)[name]
        for each in self._names.get(name, ()):
            if not (self._binds(each) and self._scope(each)[name] == variable):
                continue
            statement = self.statement_of(each)
            is_assigned = isinstance(statement, cst.SimpleStatementLine) and self.parent(statement) in around
            is_outer = self.function_of(each) is not self.function_of(before)
            if statement in around or (is_assigned and (is_outer or self.start(each) < self.start(before))):
                return True
        return any(isinstance(each, metadata.ImportAssignment) for each in variable)

    def is_private(self, name: cst.Name, *, is_script: bool) -> bool:
        """Whether all code that can reach the variable is in this file, where it names it."""
        scopes = {assignment.scope for assignment in self._scope(name)[name.value]}
        kinds = (metadata.FunctionScope, metadata.ComprehensionScope, *[metadata.GlobalScope] * is_script)
        return all(isinstance(scope, kinds) for scope in scopes)

    def is_written(self, name: cst.Name) -> bool:
        """Whether this mention changes the object in place, as `x[0] = 1`, `x += 1` and `x[0].zero_()` do."""
        node: Node = name
        while isinstance(parent := self.parent(node), cst.Attribute | cst.Subscript) and parent.value is node:
            node = parent
        if isinstance(parent, cst.Arg):
            return bool(parent.keyword and parent.keyword.value == "out")
        if isinstance(node, cst.Attribute) and (called := method_call(parent, [node.attr.value])):
            return called.name.endswith("_") or called.name in _LIST_CHANGES
        return not self.is_read(node) and (node is not name or isinstance(parent, cst.AugAssign))

    def origin(self, name: cst.Name) -> Origin | None:
        """The assignment whose value the variable is sure to hold here."""
        earlier = [
            each for each in self.mentions(name) if self._binds(each) and self.end(each) < self.start(name)
        ]
        statement = self.statement_of(name)
        earlier = [each for each in earlier if self.statement_of(each) is not statement]
        if not earlier or not self.is_unchanged(earlier[-1], until=name):
            return None
        return self.assigned(earlier[-1])

    def assigned(self, target: Node) -> Origin | None:
        """What a plain assignment gives to one of its targets."""
        parent = self.parent(target)
        if isinstance(parent, cst.AnnAssign) and parent.target is target and parent.value:
            return Origin(parent.value)
        if isinstance(parent, cst.AssignTarget):
            return Origin(cst.ensure_type(self.parent(parent), cst.Assign).value)
        if isinstance(parent, cst.Element) and isinstance(targets := self.parent(parent), cst.Tuple):
            whole = self.assigned(targets)
            if not whole or whole.item is not None or not _is_plain(targets):
                return None
            item = list(targets.elements).index(parent)
            if isinstance(whole.value, cst.Tuple) and _is_plain(whole.value):
                return Origin(whole.value.elements[item].value)
            return Origin(whole.value, item)
        return None

    def is_unchanged(self, name: cst.Name, *, until: Node) -> bool:
        """Whether `name`'s statement always precedes `until`, and the variable is left alone in between."""
        since = self.statement_of(name)
        around = list(self.ancestors(until))
        if (
            self.parent(since) not in around
            or self._scope(until)[name.value] != self._scope(name)[name.value]
        ):
            return False
        end = self.start(until)
        for node in around[: around.index(self.parent(since))]:
            if isinstance(node, LOOPS + FUNCTIONS):  # they may come back to `until` after later lines
                end = self.end(node) if isinstance(node, LOOPS) else _END_OF_FILE
        return not any(
            self.end(since) <= self.start(each) < end or self.function_of(each) is not self.function_of(name)
            for each in self.mentions(name)
            if self._binds(each) or self.is_written(each)
        )

    def _binds(self, name: cst.Name) -> bool:
        return not self.is_read(name) or self._declares_parameter(name)

    def _declares_parameter(self, name: cst.Name) -> bool:
        return isinstance(parent := self.parent(name), cst.Param) and parent.name is name

    def _scope(self, node: Node) -> metadata.Scope:
        scopes = self._wrapper.resolve(metadata.ScopeProvider)
        return next(
            scope for each in (node, *self.ancestors(node)) if (scope := scopes.get(each)) is not None
        )

    @cached_property
    def _names(self) -> dict[str, list[cst.Name]]:
        names: dict[str, list[cst.Name]] = {}
        for node in sorted((each for each in self._parents if isinstance(each, cst.Name)), key=self.start):
            if self.is_variable(node):
                names.setdefault(node.value, []).append(node)
        return names


def _root(node: Expression) -> Expression:
    return _root(node.value) if isinstance(node, cst.Attribute) else node


def _is_plain(items: cst.Tuple) -> bool:
    return all(isinstance(element, cst.Element) for element in items.elements)
