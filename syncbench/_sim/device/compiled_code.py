"""What is known of the program's compiled code, as far as its waits and launches depend on it."""

import sys
import threading
from collections.abc import Callable
from types import CodeType
from typing import Any

from syncbench._events import Kind
from syncbench._sim.device import forward_lines
from syncbench._sim.private.internals import running_node
from syncbench._source.sites import Locator

Removes = Callable[[Kind, str], bool]
"""Whether the compiler's code lacks a wait that an operator has in eager code."""
_KEY = "syncbench graph"


def removes_nothing(kind: Kind, op: str) -> bool:
    return False


class _PerThread(threading.local):
    is_tracing = False
    """Dynamo is at work, and the simulator is off."""
    graph_call: object = None
    """Stands for the call of a compiled graph that is in progress."""
    removes: Removes = staticmethod(removes_nothing)
    """For that graph's running node."""
    last_launcher: object = None


thread = _PerThread()


class CompiledCode:
    def __init__(self) -> None:
        self.is_used = False
        self.break_lines: set[tuple[str, int]] = set()
        self.untraced: list[CodeType] = []  # no set: the code that Dynamo writes may have no hash
        """Functions that run eagerly because Dynamo could not trace them under the simulator."""

    def removes(self, kind: Kind, op: str) -> bool:
        return self.is_used and _running()[1](kind, op)

    def batches_launch(self) -> bool:
        """Whether the graph call that queues this kernel has queued the one before it too."""
        if not self.is_used:
            return False
        previous, thread.last_launcher = thread.last_launcher, _running()[0]
        return previous is not None and previous is thread.last_launcher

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


def remember_backward(node: Any, graph_call: object, removes: Removes) -> None:
    """The compiler would have put this node of the backward pass into a graph."""
    node.metadata.setdefault(_KEY, (graph_call, removes))


def _running() -> tuple[object, Removes]:
    if thread.graph_call is not None:
        return thread.graph_call, thread.removes
    node = running_node()
    if node is not None and _KEY in node.metadata and forward_lines.is_called_by_engine():
        return node.metadata[_KEY]  # type: ignore[no-any-return]
    return None, removes_nothing
