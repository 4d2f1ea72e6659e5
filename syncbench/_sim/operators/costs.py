"""Reporting the kernels that operators launch, for the queue model."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from syncbench._events import Launch
from syncbench._hooks.faults import guarded
from syncbench._sim.device import forward_lines
from syncbench._sim.device.gpu import gpu
from syncbench._sim.operators import compiled_kernels, host_costs
from syncbench._sim.operators.kernel_sizes import kernels_of
from syncbench._sim.private.internals import next_node_number, running_node

_BACKWARD_KERNELS = "syncbench backward kernels"


class _Thread(threading.local):
    is_in_fused_call = False


_thread = _Thread()


@guarded
def report_launch(name: str, args: Sequence[Any], result: Any) -> None:
    """Report the kernels of the ATen operator `name`, unless it is a piece of something fused."""
    if _thread.is_in_fused_call:
        return
    node = running_node()
    # A checkpointed forward pass runs inside a node too, but from Python.
    if node is not None and _BACKWARD_KERNELS in node.metadata and forward_lines.is_called_by_engine():
        unreported = node.metadata[_BACKWARD_KERNELS]
        _report(unreported)
        unreported.clear()
    elif graph := gpu.compiled.running_graph():
        _report(compiled_kernels.in_graph(graph, name, args, result), args)
    else:
        _report(kernels_of(name, args, result), args)


def run_fused(run: Callable[[], Any], forward: list[Launch], backward: list[Launch]) -> Any:
    """Charge CUDA's kernels for a call that the CPU takes apart, and for all the nodes that it leaves."""
    first_node, outer = next_node_number(), _thread.is_in_fused_call
    _thread.is_in_fused_call = True
    try:
        result = run()
    finally:
        _thread.is_in_fused_call = outer
    _report(forward)
    for node in forward_lines.new_nodes((result,), first_node):
        node.metadata[_BACKWARD_KERNELS] = backward
    return result


def _report(kernels: Sequence[Launch], args: Sequence[Any] = ()) -> None:
    host_costs.charge(kernels, args)
    for kernel in kernels:
        gpu.queue(kernel)
