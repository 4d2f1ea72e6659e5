"""Running a node of a graph under frames that bear the lines it was traced from.

Sites, the forward lines of backward syncs, and tracebacks then name the user's code with no more ado.
"""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from torch.fx import Node

_KEY = "syncbench_lines"
_SAME_LINE_NO_COLUMNS = bytes([0b1110_1000, 0])  # for one instruction, as Objects/locations.md has it


class _Line(NamedTuple):
    file: str
    number: int
    function: str
    qualified_function: str
    package: str | None


def note_lines(create: Callable[..., Node], tracer: Any, *args: Any, **kwargs: Any) -> Node:
    """Wraps Dynamo's making of a node. Its own `stack_trace` is text, and leaves out torch's layers."""
    node, lines = create(tracer, *args, **kwargs), []
    frame = tracer.output_graph.current_tx
    while frame is not None:
        code, package = frame.f_code, frame.f_globals.get("__package__")
        number = frame.lineno or code.co_firstlineno
        lines.append(_Line(code.co_filename, number, code.co_name, code.co_qualname, package))
        frame = frame.parent
    node.meta[_KEY] = lines[::-1]
    return node


def lines_of(node: Node) -> list[_Line]:
    """Outermost first."""
    return node.meta.get(_KEY, [])  # type: ignore[no-any-return]


def under_lines_of(node: Node, function: Callable[..., Any]) -> Callable[..., Any]:
    outermost, *inner = *map(_frame_at, lines_of(node)), function
    return functools.partial(outermost, *inner)


def _relay(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


@functools.lru_cache(maxsize=4096)
def _frame_at(line: _Line) -> Callable[..., Any]:
    code = _relay.__code__.replace(
        co_filename=line.file,
        co_firstlineno=max(line.number, 1),
        co_name=line.function,
        co_qualname=line.qualified_function,
        co_linetable=_SAME_LINE_NO_COLUMNS * (len(_relay.__code__.co_code) // 2),
    )
    return FunctionType(code, {"__package__": line.package})
