"""Changes to syntax trees. They nest: an outer change is built from parts that inner ones have changed."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import libcst as cst
from libcst import metadata
from libcst.helpers import parse_template_expression

from syncbench._fix.source import STATEMENTS, Source, statement_lines
from syncbench._fix.syntax import Expression, Node, operand, walk

Now = Callable[[Any], Any]
"""Gives a node of the original tree as earlier changes have left it."""

_TIGHT_EQUALS = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
_HOLE = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True, eq=False)
class Replace:
    node: Node
    build: Callable[[Now], Node | Sequence[Node]]
    """Several statements may take the place of one."""
    stacks: bool = False
    """It builds on whatever another edit has made of the same node."""


@dataclass(frozen=True, eq=False)
class Insert:
    """A new statement after `node`, or before it."""

    node: Node
    code: str
    before: bool = False


@dataclass(frozen=True)
class Define:
    """An import or a function that the file of `node` gains near its top, once."""

    node: Node
    code: str


Change = Replace | Insert | Define


def expression(template: str, **parts: Expression) -> Expression:
    """Fill the template's `{holes}`. A part gets parentheses unless it is a whole argument."""
    holes: dict[str, Expression] = {}

    def fill(hole: re.Match[str]) -> str:
        before, after = template[: hole.start()], template[hole.end() :]
        is_argument = before.endswith(("(", ", ", "=")) and after.startswith((",", ")"))
        is_argument &= not isinstance(parts[hole[1]], cst.Tuple | cst.GeneratorExp | cst.Yield)
        name = f"part{len(holes)}x"
        holes[name] = parts[hole[1]] if is_argument else operand(parts[hole[1]])
        return f"{{{name}}}"

    return parse_template_expression(_HOLE.sub(fill, template), **holes)  # type: ignore[arg-type]


def replace(node: Expression, template: str, /, **parts: Expression) -> Replace:
    """Put a call, a subscript or a name in the place of `node`. The parts are `node` or lie inside it."""

    def build(now: Now) -> Node:
        filled = {name: now(part) for name, part in parts.items()}
        return with_parentheses_of(node, expression(template, **filled))

    return Replace(node, build)


def with_parentheses_of(old: Expression, new: Expression) -> Expression:
    return new.with_changes(lpar=old.lpar, rpar=old.rpar) if old.lpar else new


def set_keyword(call: cst.Call, name: str, value: str) -> Replace:
    return Replace(call, lambda now: with_keyword(now(call), name, cst.parse_expression(value)), stacks=True)


def with_keyword(call: cst.Call, name: str, value: Expression) -> cst.Call:
    """The call with `name=value`. A new argument is laid out like the others."""
    old = list(call.args)
    if found := _keyword(call, name):
        return call.with_changes(args=[a.with_changes(value=value) if a is found else a for a in old])
    new = cst.Arg(value, cst.Name(name), _TIGHT_EQUALS)
    if not old:
        return call.with_changes(args=[new])
    last, comma = old[-1], old[-1].comma
    ending = comma.whitespace_after if isinstance(comma, cst.Comma) else last.whitespace_after_arg
    gap: Node = cst.SimpleWhitespace(" ")
    if isinstance(ending, cst.ParenthesizedWhitespace):  # the closing bracket has a line of its own
        previous = old[-2].comma if len(old) > 1 else None
        opening = (
            previous.whitespace_after if isinstance(previous, cst.Comma) else call.whitespace_before_args
        )
        if isinstance(opening, cst.ParenthesizedWhitespace) and (previous or isinstance(comma, cst.Comma)):
            gap = ending.with_changes(last_line=opening.last_line)  # a comment stays with its argument
            ending = ending.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=())
    if isinstance(comma, cst.Comma):
        new = new.with_changes(comma=comma.with_changes(whitespace_after=ending))
    else:
        new = new.with_changes(whitespace_after_arg=ending)
    last = last.with_changes(
        comma=cst.Comma().with_changes(whitespace_after=gap), whitespace_after_arg=cst.SimpleWhitespace("")
    )
    return call.with_changes(args=[*old[:-1], last, new])


def without_keywords(call: cst.Call, *names: str) -> cst.Call:
    dropped = [_keyword(call, name) for name in names]
    kept = [argument for argument in call.args if argument not in dropped]
    if kept and call.args[-1] in dropped:
        last = call.args[-1]
        kept[-1] = kept[-1].with_changes(comma=last.comma, whitespace_after_arg=last.whitespace_after_arg)
    return call.with_changes(args=kept)


def _keyword(call: cst.Call, name: str) -> cst.Arg | None:
    return next((each for each in call.args if each.keyword and each.keyword.value == name), None)


@dataclass
class Patched:
    """A file with changes made."""

    content: bytes
    origins: dict[int, Node | Insert] = field(default_factory=dict)
    """By line: the statement of the original file that it stems from, or the change that added it."""


def _end_of_imports(source: Source, changes: Iterable[Change]) -> int:
    """How many statements the file has up to its last import that precedes all definitions and changes."""
    changed = {node for change in changes for node in (change.node, *source.ancestors(change.node))}
    head = itertools.takewhile(
        lambda each: each not in changed and not isinstance(each, cst.FunctionDef | cst.ClassDef),
        source.module.body,
    )
    return max((count for count, each in enumerate(head, 1) if _is_heading(each, count == 1)), default=0)


def patched(source: Source, changes: Iterable[Change]) -> Patched:
    own = [change for change in changes if change.node in source]
    editor = _Editor(own)
    module = source.module.visit(editor)
    definitions = dict.fromkeys(change.code for change in own if isinstance(change, Define))
    module = _with_definitions(module, definitions, _end_of_imports(source, own), editor.origins)
    positions = metadata.MetadataWrapper(module, unsafe_skip_copy=True).resolve(metadata.PositionProvider)
    lines = statement_lines(positions)
    origins = {line: editor.origins[node] for line, node in lines.items() if node in editor.origins}
    return Patched(module.bytes, origins)


class _Editor(cst.CSTTransformer):
    def __init__(self, changes: Iterable[Change]) -> None:
        self._changes: defaultdict[Node, list[Change]] = defaultdict(list)
        for change in changes:
            self._changes[change.node].append(change)
        self._now: dict[Node, Any] = {}
        self.origins: dict[Node, Node | Insert] = {}

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        self._now[original_node] = updated_node
        changes = self._changes.get(original_node, ())
        for change in changes:
            if isinstance(change, Replace):
                self._now[original_node] = change.build(self._now.__getitem__)
        result = self._now[original_node]
        if not isinstance(original_node, STATEMENTS):
            return result
        statements = list(result) if isinstance(result, Sequence) else [result]
        origins = [self.origins.get(statement, original_node) for statement in statements]
        ahead = 0
        for change in changes:
            if isinstance(change, Insert):
                at, ahead = (ahead, ahead + 1) if change.before else (len(statements), ahead)
                statements.insert(at, cst.parse_statement(change.code))
                origins.insert(at, change)
        if ahead:  # blank lines and comments stay on top
            statements[0] = statements[0].with_changes(leading_lines=statements[ahead].leading_lines)
            statements[ahead] = statements[ahead].with_changes(leading_lines=())
        self.origins.update(zip(statements, origins, strict=True))
        return statements[0] if len(statements) == 1 else cst.FlattenSentinel(statements)


def _with_definitions(
    module: cst.Module, definitions: Iterable[str], at: int, origins: dict[Node, Node | Insert]
) -> cst.Module:
    new = [cst.parse_statement(code) for code in sorted(definitions, key=lambda code: "\n" in code)]
    if not new:
        return module
    gap = [cst.EmptyLine(indent=False)] * 2
    new = [
        each.with_changes(leading_lines=gap) if isinstance(each, cst.FunctionDef) else each for each in new
    ]
    head, rest = module.body[:at], list(module.body[at:])
    if isinstance(new[-1], cst.FunctionDef):
        remarks = itertools.dropwhile(lambda line: not line.comment, rest[0].leading_lines)
        respaced = rest[0].with_changes(leading_lines=[*gap, *remarks])
        origins[respaced], rest[0] = origins[rest[0]], respaced
    return module.with_changes(body=[*head, *new, *rest])


def _is_heading(statement: Node, is_first: bool) -> bool:
    """The docstring, an import, or a block that holds one."""
    only = statement.body[0] if isinstance(statement, cst.SimpleStatementLine) else None
    is_docstring = is_first and isinstance(only, cst.Expr) and isinstance(only.value, cst.BaseString)
    return is_docstring or any(isinstance(part, cst.Import | cst.ImportFrom) for part in walk(statement))
