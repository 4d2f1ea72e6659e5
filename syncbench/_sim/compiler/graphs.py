"""Running one of Dynamo's graphs on the simulated GPU, in place of the code that a compiler would make."""

import functools
import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg

from syncbench._hooks import host_clock
from syncbench._sim.compiler import higher_order, inductor, user_frames
from syncbench._sim.device import forward_lines
from syncbench._sim.device.compiled_code import GraphCall, remember_backward, removes_nothing, thread
from syncbench._sim.private.internals import functions_unseen, next_node_number

# These ask for torch function modes themselves, and would be handed back to ours for ever.
_CLOSED_TO_MODES = (torch.amp._enter_autocast, torch.amp._exit_autocast)  # type: ignore[attr-defined]
_call_numbers = itertools.count(1)


@dataclass(frozen=True, slots=True)
class _Step:
    node: Node
    run: Callable[..., Any]
    """Takes the node's arguments and keywords."""
    last_to_use: list[Node]


class CompiledGraph(torch.nn.Module):
    """It is a module, and has a `graph`, because some higher-order operators interpret their subgraphs."""

    def __init__(self, traced: GraphModule, *, like_inductor: bool, is_replayed: bool = False) -> None:
        super().__init__()
        nodes = list(traced.graph.nodes)
        self._like_inductor, self._is_replayed = like_inductor, is_replayed
        self._inputs = [node for node in nodes if node.op == "placeholder"]
        plans = inductor.plan(traced.graph) if like_inductor else {}
        last_users = {used: node for node in nodes for used in node.all_input_nodes}
        self._steps = [
            _Step(
                node,
                user_frames.under_lines_of(
                    node, functools.partial(_run_node, self._function_of(node, traced), plans.get(node))
                ),
                [used for used in node.all_input_nodes if last_users[used] is node],
            )
            for node in nodes
            if node.op != "placeholder"
        ]
        self.meta = traced.meta
        self.graph = Graph()
        inputs = tuple(self.graph.placeholder(node.name) for node in self._inputs)
        self.graph.output(self.graph.call_function(self.forward, inputs))

    def _function_of(self, node: Node, traced: GraphModule) -> Callable[..., Any]:
        target: Any = node.target
        if node.op == "output":
            return lambda results: results
        if node.op == "call_method":
            return lambda owner, /, *args, **kwargs: getattr(owner, target)(*args, **kwargs)
        if node.op == "call_function":
            if target in _CLOSED_TO_MODES:
                return functools.partial(_run_unseen, target)
            return higher_order.as_compiled(target) if self._like_inductor else target
        attribute = operator.attrgetter(target)(traced)
        if isinstance(attribute, GraphModule):
            attribute = CompiledGraph(attribute, like_inductor=self._like_inductor)
        return attribute if node.op == "call_module" else lambda: attribute

    def __call__(self, *inputs: Any) -> Any:
        return self.forward(*inputs)  # past the hooks that would take this for a call of the program's model

    def forward(self, *inputs: Any) -> Any:
        outer_call, outer_removes = thread.graph_call, thread.removes
        if outer_call is None and self._like_inductor:
            thread.graph_call = GraphCall(next(_call_numbers), self._is_replayed)
        values = dict(zip(self._inputs, inputs, strict=True))
        try:
            with host_clock.paused():  # the time of this loop is not the program's
                for step in self._steps:
                    node = step.node
                    values[node] = step.run(*map_arg((node.args, node.kwargs), values.__getitem__))
                    for used in step.last_to_use:
                        del values[used]
            return values[node]
        finally:
            thread.graph_call, thread.removes = outer_call, outer_removes


def _run_node(
    function: Callable[..., Any], plan: inductor.Plan | None, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if plan is None:
        thread.removes = removes_nothing
        return function(*args, **kwargs)
    thread.removes = plan.removes
    first_node = next_node_number()
    result = plan.run(function, *args, **kwargs)
    if next_node_number() != first_node and thread.graph_call:
        backward = thread.graph_call.backward
        with functions_unseen():
            for node in forward_lines.new_nodes((result, *args[:1]), first_node):
                remember_backward(node, backward, plan.removes_in_backward)
    return result


def _run_unseen(function: Callable[..., Any], *args: Any) -> Any:
    with functions_unseen():
        return function(*args)
