"""How values flow through one of Dynamo's graphs, whose nodes may write to tensors and to their views."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

_IN_PLACE_OPERATORS = (
    "setitem iadd isub imul itruediv ifloordiv imod ipow imatmul iand ior ixor ilshift irshift"
)


def name_of(node: Node) -> str:
    """The same for a function, a method and an operator: "add_" for `aten.add_.Tensor`."""
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
    return name.partition(".")[0]


def value_of(argument: Any) -> Any:
    """What Dynamo knew of it while tracing, such as a fake tensor."""
    return argument.meta.get("example_value") if isinstance(argument, Node) else argument


def tensors_of(*arguments: Any) -> Iterator[Tensor]:
    values = tree_leaves([value_of(argument) for argument in tree_leaves(arguments)])
    return (value for value in values if isinstance(value, Tensor))


def _memory_of(*arguments: Any) -> set[int]:
    return set(map(_storage_number, tensors_of(*arguments)))


def _storage_number(tensor: Tensor) -> int:
    try:
        return int(tensor.untyped_storage()._cdata)
    except RuntimeError:  # it is sparse, or inside a vmap
        return id(tensor)


def _written_by(node: Node) -> set[int]:
    name = name_of(node)
    is_in_place = name.endswith("_") and not name.endswith("__") and name not in ("and_", "or_")
    is_in_place |= name.strip("_") in _IN_PLACE_OPERATORS.split() or bool(node.kwargs.get("inplace"))
    return _memory_of(node.args[: int(is_in_place)], node.kwargs.get("out"))


def _is_call(node: Node) -> bool:
    return node.op.startswith("call_")


def is_opaque(node: Node) -> bool:
    """Whether the compiler calls it as it is: a library's operator, or one that takes graphs."""
    target = node.target
    if isinstance(target, torch._ops.OpOverloadPacket):
        return not target._qualified_op_name.startswith(("aten::", "prims::"))
    is_operator = isinstance(target, torch._ops.OperatorBase)
    return node.op == "call_module" or (is_operator and target.namespace not in ("aten", "prims"))  # type: ignore[union-attr]


def unused(graph: Graph) -> set[Node]:
    """The nodes whose work shows neither in the graph's results nor in its inputs."""
    needed = _memory_of([node for node in graph.nodes if not _is_call(node)])
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        written = _written_by(node)
        has_unknown_effect = is_opaque(node) or not (written or value_of(node) is not None)
        if not _is_call(node) or has_unknown_effect or written & needed or not found.issuperset(node.users):
            needed |= _memory_of(node.args, node.kwargs)
        else:
            found.add(node)
    return found


def varying_inputs(graph: Graph, starts_variation: Callable[[Node], bool]) -> dict[Node, set[Node]]:
    """For each node, its inputs that hold something of the graph's own inputs, or of such a node's result."""
    memory: set[int] = set()
    found = {}
    for node in graph.nodes:
        found[node] = {each for each in node.all_input_nodes if _memory_of(each) & memory}
        if found[node] or not _is_call(node) or is_opaque(node) or starts_variation(node):
            memory |= _written_by(node) | (_memory_of(node) - _memory_of(node.args, node.kwargs))
    return found
