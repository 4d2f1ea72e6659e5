"""How the waits of inductor's code differ from those of the eager operators that it replaces.

The rules were fitted to real inductor on the stub runtime: see tests/exams/compiled_exam.py.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves, tree_map_only

from syncbench._events import Kind
from syncbench._sim.compiler import dataflow
from syncbench._sim.compiler.dataflow import name_of, tensors_of, value_of
from syncbench._sim.device.compiled_code import Removes, removes_nothing, thread
from syncbench._sim.device.gpu import gpu

_GENERATED = """
    _embedding_bag _embedding_bag_backward _fake_quantize_learnable_per_tensor_affine index_fill_ isin
    masked_fill_ normal where
"""
"""Operators whose waits go, since a generated kernel takes their place."""
_COPYING = ("copy_", "index", "_index_put_impl_")
_READING = ("_local_scalar_dense", "equal")
_SELECTING = ("masked_select", "nonzero")
_PUTS = ("setitem", "index_put", "index_put_")
_ARITHMETIC = ("add", "sub", "mul", "truediv")
_DRAWS = ("rand", "normal", "uniform", "bernoulli", "multinomial", "poisson", "dropout", "exponential")
_FROM_DATA = ("tensor", "as_tensor", "asarray", "new_tensor", "array", "wrapped_array")

_Function = Callable[..., Any]


def _call(function: _Function, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


@dataclass(frozen=True, slots=True)
class Plan:
    """What becomes of one node."""

    removes: Removes = removes_nothing
    removes_in_backward: Removes = removes_nothing
    run: _Function = _call
    """Takes the node's function, and then its arguments."""


@dataclass(frozen=True, slots=True)
class _Removal:
    """The waits that go from a node that is taken apart into ATen's operators."""

    uploads: bool
    downloads: bool
    checks: bool
    """Composite operators and backward formulas have a branch for tracing, which looks at no values."""

    def __call__(self, kind: Kind, op: str) -> bool:
        name = op.removeprefix("aten::")
        if name in _COPYING and kind in ("upload", "download"):
            return self.uploads if kind == "upload" else self.downloads
        return name in _GENERATED.split() or (self.checks and name in (*_READING, *_SELECTING))


def _removes_all(kind: Kind, op: str) -> bool:
    return True


_GONE = Plan(_removes_all, _removes_all)
AS_IT_IS = Plan()


def plan(graph: Graph) -> dict[Node, Plan]:
    unused = dataflow.unused(graph)
    # A copy of what follows from constants is made at compile time: `constant_to_device`.
    not_constant = dataflow.varying_inputs(graph, lambda node: any(word in name_of(node) for word in _DRAWS))
    # An index from `arange` or another constructor is made on the device: `move_constructors_to_gpu`.
    not_constructed = dataflow.varying_inputs(graph, lambda node: name_of(node) in _FROM_DATA)
    return {
        node: _GONE if node in unused else _plan_for(node, not_constant[node], not_constructed[node])
        for node in graph.nodes
        if node.op.startswith("call_")
    }


def _plan_for(node: Node, not_constant: set[Node], not_constructed: set[Node]) -> Plan:
    name = name_of(node)
    if name == "flex_attention" or _is_float_in_arithmetic(node):
        return _GONE
    if dataflow.is_opaque(node) or (name in _FROM_DATA and not_constant):
        return AS_IT_IS
    varying = list(tensors_of(list(not_constructed if name == "getitem" else not_constant)))
    removal = _Removal(
        uploads=not any(tensor.is_cpu for tensor in varying),
        downloads=not any(tensor.is_cuda for tensor in varying),
        checks=not node.meta.get("unbacked_bindings"),
    )
    writes_device = any(tensor.is_cuda for tensor in tensors_of(node.args[:1]))
    if name in _PUTS and writes_device and len(node.args) >= 3:
        return _plan_for_put(node, not_constant, not_constructed)
    run: _Function = _with_host_scalars_as_numbers
    if name == "fill_" and writes_device and not removal.uploads:
        run = functools.partial(_with_uploads, 1)
    elif name in ("copy_", "_foreach_copy_"):
        run = _as_blocking_copy
    elif name == "to" and not removal.downloads and value_of(node).is_cpu:
        run = _waiting_for_download
    # A gradient goes back the way that its input came.
    ends_on_host = any(tensor.is_cpu for tensor in tensors_of(node))
    in_backward = _Removal(removal.uploads and not ends_on_host, removal.uploads, removal.checks)
    return Plan(removal, in_backward, run)


def _plan_for_put(node: Node, not_constant: set[Node], not_constructed: set[Node]) -> Plan:
    """`x[index] = value`, on the device."""
    index, value = node.args[1], value_of(node.args[2])
    indices = [tensor for tensor in tensors_of(index) if tensor.dim()]
    masks = [tensor for tensor in indices if tensor.dtype in (torch.bool, torch.uint8)]
    has_list = any(isinstance(part, list) for part in (index if isinstance(index, tuple) else [index]))
    is_number = not isinstance(value, Tensor)
    is_host_tensor = not is_number and value.is_cpu and node.args[2] in not_constant and value.numel() != 0
    is_one_value = is_number or all(type(size) is int and size == 1 for size in value.shape)
    if len(masks) == len(indices) == 1 and is_one_value:  # `index_put_as_masked_fill` needs no positions
        return Plan(_removes_all, _removes_all, functools.partial(_with_uploads, int(is_host_tensor)))
    if not (indices or has_list):
        uploads = int(is_host_tensor)
    else:
        given = tensors_of(
            [part for part in tree_leaves(index) if isinstance(part, Node) and part in not_constructed]
        )
        uploads = sum(
            each.is_cpu and each.dim() > 0 and each.dtype in (torch.int64, torch.int32) for each in given
        )
        # With a mask ATen's kernel runs, which uploads a single value. A generated one takes it as a number.
        uploads += any(mask.is_cuda for mask in masks) and (is_number or value.is_cpu)
    in_backward = _Removal(uploads=not uploads, downloads=False, checks=True)
    run = functools.partial(_with_uploads, uploads)
    return Plan(_Removal(uploads=True, downloads=False, checks=False), in_backward, run)


def _is_float_in_arithmetic(node: Node) -> bool:
    """`tensorify_python_scalars` keeps such a number in its tensor."""
    is_float = name_of(node) == "item" and isinstance(value_of(node), torch.SymFloat)
    return is_float and all(name_of(user) in _ARITHMETIC for user in node.users)


def _with_uploads(count: int, function: _Function, /, *args: Any, **kwargs: Any) -> Any:
    result = function(*args, **kwargs)
    thread.removes = removes_nothing
    for _ in range(count):
        gpu.wait("upload", "aten::copy_")
    return result


def _with_host_scalars_as_numbers(function: _Function, /, *args: Any, **kwargs: Any) -> Any:
    """A generated kernel takes a host scalar where some of ATen's refuse one."""
    try:
        return function(*args, **kwargs)
    except RuntimeError:
        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)]
        device = next((tensor.device for tensor in tensors if tensor.is_cuda), None)
        if device is None or not any(tensor.is_cpu and not tensor.dim() for tensor in tensors):
            raise
    args, kwargs = tree_map_only(
        Tensor,
        lambda tensor: tensor if tensor.dim() else tensor.to(device, non_blocking=True),
        (args, kwargs),
    )
    return function(*args, **kwargs)


def _as_blocking_copy(function: _Function, /, *args: Any, non_blocking: bool = False, **kwargs: Any) -> Any:
    """Functionalization turns `copy_` into `to`, and loses `non_blocking` on the way."""
    return function(*args[:2], **kwargs)


def _waiting_for_download(function: _Function, /, *args: Any, **kwargs: Any) -> Any:
    """`sync_d2h_copy`: what follows in the graph may read the result."""
    result = function(*args, **kwargs)
    if kwargs.get("non_blocking"):
        torch.cuda.current_stream().record_event().synchronize()
    return result
