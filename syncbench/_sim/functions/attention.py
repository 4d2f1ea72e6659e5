"""Attention, where a program chooses among kernels that only CUDA has."""

from collections.abc import Callable
from typing import Any

import torch

from syncbench._sim.functions.calls import Function

_attention = Function(torch.nn.functional.scaled_dot_product_attention, backward_may_wait=False)


def _attention_on_any_backend(*args: Any, **kwargs: Any) -> Any:
    """A program may allow only CUDA's fused kernels, where the CPU needs its plain one."""
    if torch.backends.cuda.math_sdp_enabled():
        return _attention(args, kwargs)
    torch.backends.cuda.enable_math_sdp(True)
    try:
        return _attention(args, kwargs)
    finally:
        torch.backends.cuda.enable_math_sdp(False)


REPLACEMENTS: dict[object, Callable[..., Any]] = {_attention.run: _attention_on_any_backend}
