"""What is known of the program's compiled code, as far as its waits and launches depend on it."""

import sys
import threading
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

from syncbench._events import Kind
from syncbench._sim.device import forward_lines
from syncbench._sim.private.internals import running_node
from syncbench._source.sites import Locator

Removes = Callable[[Kind, str], bool]
"""Whether the compiler's code lacks a wait that an operator has in eager code."""
_KEY = "syncbench graph"


def removes_nothing(kind: Kind, op: str) -> bool:
    return False


class GraphCall(NamedTuple):
    number: int
    is_replayed: bool
    """The compiler would have made a CUDA graph of it."""

    @property
    def backward(self) -> "GraphCall":
        """The call of the graph's backward, which is a graph of its own."""
        return GraphCall(-self.number, self.is_replayed)


class _PerThread(threading.local):
    is_tracing = False
    """Dynamo is at work, and the simulator is off."""
    graph_call: GraphCall | None = None
    """The call of a compiled graph that is in progress."""
    removes: Removes = staticmethod(removes_nothing)
    """For that graph's running node."""
    last_launcher: GraphCall | None = None


thread = _PerThread()


class CompiledCode:
    def __init__(self) -> None:
        self.is_used = False
        self.break_lines: set[tuple[str, int]] = set()
        self.untraced: list[CodeType] = []  # no set: the code that Dynamo writes may have no hash
        """Functions that run eagerly because Dynamo could not trace them under the simulator."""

    def removes(self, kind: Kind, op: str) -> bool:
        return self.is_used and _running()[1](kind, op)

    def running_graph(self) -> int:
        """The number of the graph call that is in progress, or 0."""
        call = _running()[0] if self.is_used else None
        return call.number if call else 0

    def batches_launch(self) -> bool:
        """Whether one replay of a compiled graph queues this kernel and the one before it."""
        if not self.is_used:
            return False
        previous, thread.last_launcher = thread.last_launcher, _running()[0]
        return previous is not None and previous.is_replayed and previous == thread.last_launcher

    def marks(self, kind: Kind, locator: Locator) -> dict[str, Any]:
        """What the report says of a wait that happens now."""
        if not (self.break_lines or self.untraced) or thread.graph_call is not None:
            return {}
        stack = locator.raw_stack(sys._getframe(1))
        is_at_break = any((code.co_filename, line) in self.break_lines for code, line in stack[:1])
        if (node := running_node()) is not None and (origin := forward_lines.origin_of(node)):
            stack += origin.stack
        return {
            "breaks_graph": is_at_break
            and kind != "upload",  # Dynamo traces those: another part is the cause
            "ran_eagerly": any(code is other for code, _ in stack for other in self.untraced),
        }


def remember_backward(node: Any, graph_call: GraphCall, removes: Removes) -> None:
    """The compiler would have put this node of the backward pass into a graph."""
    node.metadata.setdefault(_KEY, (graph_call, removes))


def _running() -> tuple[GraphCall | None, Removes]:
    if thread.graph_call is not None:
        return thread.graph_call, thread.removes
    node = running_node()
    if node is not None and _KEY in node.metadata and forward_lines.is_called_by_engine():
        return node.metadata[_KEY]  # type: ignore[no-any-return]
    return None, removes_nothing
