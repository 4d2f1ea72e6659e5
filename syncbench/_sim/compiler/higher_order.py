"""Operators that take graphs, run as inductor's code runs them.

Their eager kernels trace those graphs again in every call, which is slow, and beyond the simulator.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import HigherOrderOperator
from torch.utils.checkpoint import checkpoint

_Subgraph = Callable[..., Any]


def _cond(predicate: Any, if_true: _Subgraph, if_false: _Subgraph, operands: Sequence[Any]) -> Any:
    return (if_true if predicate else if_false)(*operands)


def _while_loop(goes_on: _Subgraph, body: _Subgraph, carried: Sequence[Any], fixed: Sequence[Any]) -> Any:
    while goes_on(*carried, *fixed):
        carried = body(*carried, *fixed)
    return tuple(carried)


def _invoke_subgraph(subgraph: _Subgraph, identifier: object, *operands: Any) -> Any:
    return subgraph(*operands)


def _checkpoint(subgraph: _Subgraph, *operands: Any, **options: Any) -> Any:
    return checkpoint(subgraph, *operands, use_reentrant=False)


def _flex_attention(query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> Any:
    """The reference formula, which autograd can follow."""
    from torch._higher_order_ops.flex_attention import sdpa_dense

    if query.is_cuda and torch.is_autocast_enabled("cuda"):
        query, key, value = (each.to(torch.get_autocast_dtype("cuda")) for each in (query, key, value))
    with torch.autocast(query.device.type, enabled=False):
        return sdpa_dense(query, key, value, *rest)


_AS_COMPILED: dict[str, Callable[..., Any]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "invoke_subgraph": _invoke_subgraph,
    "tag_activation_checkpoint": _checkpoint,
    "flex_attention": _flex_attention,
}


def as_compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    if isinstance(function, HigherOrderOperator):
        return _AS_COMPILED.get(function.name(), function)
    return function
