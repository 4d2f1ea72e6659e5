"""Leading from a node of the backward pass back to the forward call that made it."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from syncbench._sim.device.call_context import thread
from syncbench._sim.device.placement import HOST, tensors_in
from syncbench._sim.private.internals import ENGINE_ENTRY, next_node_number, node_number, running_node
from syncbench._source.sites import RawStack

_KEY = "syncbench"


@dataclass(slots=True)
class Origin:
    """Kept in a node's metadata, so that it lasts as long as the graph and is found from any thread."""

    placement: int
    stack: RawStack
    hides_waits: bool = False


def new_nodes(values: tuple[object, ...], first_number: int) -> Iterator[Any]:
    """The nodes behind some tensors that this thread has made since it was at `first_number`."""
    unseen = set(range(first_number, next_node_number()))
    pending: list[Any] = [tensor.grad_fn for tensor in tensors_in(values)]
    while pending and unseen:
        node = pending.pop()
        if node is not None and (number := node_number(node)) in unseen:
            unseen.remove(number)
            yield node
            pending += [parent for parent, _ in node.next_functions]


def remember(node: Any, origin: Origin) -> None:
    node.metadata.setdefault(_KEY, origin)


def origin_of(node: Any) -> Origin | None:
    origin: Origin | None = node.metadata.get(_KEY)
    return origin


def hide_waits(values: tuple[object, ...], first_number: int) -> None:
    for origin in filter(None, map(origin_of, new_nodes(values, first_number))):
        origin.hides_waits = True


def backward_placement() -> int:
    """Where a tensor belongs that C++ makes from nothing, with no Python call to tell."""
    if (node := running_node()) is not None and (origin := origin_of(node)):
        return origin.placement
    root = thread.call.backward_root
    return HOST if root is None else root


def is_called_by_engine() -> bool:
    """Whether no Python lies between the engine and us. A hook or a custom Function has lines of its own."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals.get("__name__", "").startswith("syncbench._"):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_name == ENGINE_ENTRY
