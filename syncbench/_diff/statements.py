"""Whether two statements are one sync in two spellings. It compares syntax trees, and never text."""

import ast
import functools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

Tokens = tuple[str, ...]
"""A tree, flattened. A variable is spelled "$name", and an attribute "$.name"."""

_COMPLETIONS = ("{}", "{} pass", "if 0: pass\n{}", "if 0: pass\n{} pass", "try: pass\n{} pass")
"""Ways to make a module of a statement, or of a compound one's header."""
_TRANSFERS = {"item", "tolist", "numpy", "cpu", "cuda"}
_CONVERSIONS = {"float", "int", "bool"}
_MESSAGES = {"print", "format", "debug", "info", "warning", "error", "write"}


class Likeness(IntEnum):
    """The closest first."""

    REFORMATTED = 0
    """Layout, numbers and texts aside, the trees are equal."""
    RENAMED = 1
    PART = 2
    """One is a part of the other: a line was split, or a message says more around the same values."""


@dataclass(frozen=True, slots=True)
class Spelling:
    statement: str
    names: frozenset[str] = frozenset()
    """Those in use around it. Empty if they are not known."""


@dataclass(frozen=True, slots=True)
class _Tree:
    parts: tuple[Tokens, ...]
    """What each simple statement or header on the line computes."""
    values: tuple[Tokens, ...]
    """What it plainly takes from the device or gives to it, or else what it puts into a message."""
    variables: frozenset[str] = frozenset()
    variables_read: frozenset[str] = frozenset()
    """Those in what it plainly takes from the device."""


def likeness(old: Spelling, new: Spelling) -> Likeness | None:
    before, after = _tree(old.statement), _tree(new.statement)
    if before.parts == after.parts:
        return Likeness.REFORMATTED

    def is_alike(was: Tokens, now: Tokens) -> bool:
        return len(was) == len(now) and all(
            one == other or _is_rename(one, other, old.names, new.names)
            for one, other in zip(was, now, strict=True)
        )

    def one_holds_other(olds: tuple[Tokens, ...], news: tuple[Tokens, ...]) -> bool:
        return bool(olds and news) and (
            all(any(is_alike(was, now) for now in news) for was in olds)
            or all(any(is_alike(was, now) for was in olds) for now in news)
        )

    if len(before.parts) == len(after.parts) and all(map(is_alike, before.parts, after.parts)):
        return Likeness.RENAMED
    if one_holds_other(before.parts, after.parts) or one_holds_other(before.values, after.values):
        return Likeness.PART
    return None


def outline(statement: str, *, with_names: bool) -> Tokens:
    """What is left of a loop's header when its length, and perhaps its names, are taken out."""
    header = next(iter(_tree(statement).parts), ())
    return header if with_names else _without_names(header)


def fingerprints(statement: str) -> set[Tokens]:
    """Statements that are alike share one, so only those need comparing."""
    tree = _tree(statement)
    return {each for tokens in (*tree.parts, *tree.values) for each in (tokens, _without_names(tokens))}


def reads_from(new: str, old: str) -> bool:
    """Whether all that a statement plainly reads is named in another, as `t` is in `t += x.item()`."""
    read = _tree(new).variables_read
    return bool(read) and read <= _tree(old).variables


def _variables(nodes: list[ast.AST]) -> frozenset[str]:
    """With attributes, and without what is called, such as `torch.stack` or a method."""
    below = [each for node in nodes for each in ast.walk(node)]
    called = {each.func for each in below if isinstance(each, ast.Call)}
    named = (each for each in below if isinstance(each, ast.Name | ast.Attribute) and each not in called)
    return frozenset(each.id if isinstance(each, ast.Name) else f".{each.attr}" for each in named) - {"torch"}


def _without_names(tokens: Tokens) -> Tokens:
    return tuple("$" if token.startswith("$") else token for token in tokens)


def _is_rename(was: str, now: str, old_names: frozenset[str], new_names: frozenset[str]) -> bool:
    """After a rename the old name is gone. If it is still in use, the statement took another value."""
    if not (was.startswith("$") and now.startswith("$") and (old_names or new_names)):
        return False
    was, now = was[1:], now[1:]
    return (not old_names or (was in old_names and now not in old_names)) and (
        not new_names or (now in new_names and was not in new_names)
    )


@functools.lru_cache(maxsize=16_384)
def _tree(statement: str) -> _Tree:
    for completion in _COMPLETIONS:
        try:
            with warnings.catch_warnings(action="ignore"):
                module = ast.parse(completion.format(statement))
            body = module.body[0].orelse if completion.startswith("if") else module.body  # type: ignore[attr-defined]
            values = [*_transferred(module)] or [*_shown(module)]
            parts = [tuple(_tokens(*part)) for node in body for part in _parts(node)]
            return _Tree(
                tuple(parts) or ((statement,),),
                tuple(tuple(_tokens(value)) for value in values),
                _variables([module]),
                _variables([*_transferred(module)]),
            )
        except (SyntaxError, ValueError, IndexError, RecursionError, MemoryError):
            continue
    return _Tree((tuple(statement.split()),), ())


def _parts(node: ast.AST) -> Iterator[tuple[ast.AST, ...]]:
    """Where a value goes is left out, unless that is work too, as it is for `x[0] = 1`."""
    children = list(ast.iter_child_nodes(node))
    inner = [child for child in children if isinstance(child, ast.stmt | ast.ExceptHandler)]
    own = [child for child in children if child not in inner and not isinstance(child, ast.operator)]
    if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign):
        own = [child for child in own if child is node.value or isinstance(child, ast.Subscript)]
    if own:
        yield tuple(own)
    for child in inner:
        yield from _parts(child)


def _tokens(*nodes: ast.AST, is_index: bool = False) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Name):
            yield f"${node.id}"
        elif isinstance(node, ast.Constant):
            tells_which = is_index or isinstance(node.value, bool | None)
            yield repr(node.value) if tells_which else "constant"
        elif isinstance(node, ast.JoinedStr):
            yield "text"
            yield from _tokens(*(part.value for part in node.values if isinstance(part, ast.FormattedValue)))
        elif isinstance(node, ast.Subscript):
            yield from ("[", *_tokens(node.value), *_tokens(node.slice, is_index=True), "]")
        elif not isinstance(node, ast.expr_context):
            yield f"{type(node).__name__}({node.arg if isinstance(node, ast.keyword) else ''}"
            yield from _tokens(*ast.iter_child_nodes(node), is_index=is_index)
            yield f"$.{node.attr}" if isinstance(node, ast.Attribute) else ")"


def _transferred(tree: ast.AST) -> Iterator[ast.AST]:
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Attribute(attr=name)) if name in _TRANSFERS:
                yield node
            case ast.Call(func=ast.Name(id=name)) if name in _CONVERSIONS:
                yield node


def _shown(tree: ast.AST) -> Iterator[ast.AST]:
    for node in ast.walk(tree):
        match node:
            case ast.FormattedValue(value=value):
                yield value
            case ast.BinOp(left=ast.Constant(value=str()), op=ast.Mod(), right=values):
                yield from values.elts if isinstance(values, ast.Tuple) else [values]
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in _MESSAGES:
                yield from (value for value in node.args if not _is_text(value))


def _is_text(node: ast.AST) -> bool:
    return any(
        isinstance(part, ast.JoinedStr) or (isinstance(part, ast.Constant) and isinstance(part.value, str))
        for part in (node, getattr(node, "left", node), getattr(getattr(node, "func", node), "value", node))
    )
