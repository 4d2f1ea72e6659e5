"""fp16 and bf16 as a GPU computes them: in fp32, with each operator's result rounded.

So overflow and underflow are real. The CPU's own half kernels work the same way, but its matrix
products are many times slower than in fp32, and some operators are missing.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from syncbench._sim.device.placement import tensors_in

HALF_TYPES = (torch.float16, torch.bfloat16)
_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
SLOW_IN_HALF = frozenset(
    {
        *("mm", "addmm", "addmm_", "bmm", "baddbmm", "baddbmm_", "addbmm", "mv", "addmv"),
        *("convolution", "convolution_backward", _ATTENTION, f"{_ATTENTION}_backward"),
    }
)
_LACKING_ON_CUDA_TOO = ("linalg_", "_linalg_", "cholesky", "lu_", "triangular_solve", "geqrf", "ormqr")


def is_all_half(name: str, args: Sequence[Any]) -> bool:
    """Whether to compute in fp32. With mixed types the CPU must run as asked, to refuse them as CUDA does."""
    dtype = args[0].dtype
    if dtype not in HALF_TYPES:
        return False
    operands = args[:4] if name.startswith(_ATTENTION) else args
    return all(operand.dtype is dtype for operand in operands if isinstance(operand, Tensor))


def is_missing_kernel(name: str, error: Exception, args: Sequence[Any]) -> bool:
    """Whether the CPU lacks a half kernel that CUDA has."""
    return (
        any(f"not implemented for '{dtype}'" in str(error) for dtype in ("Half", "BFloat16"))
        and not name.startswith(_LACKING_ON_CUDA_TOO)
        and any(tensor.dtype in HALF_TYPES for tensor in tensors_in(args))
    )


def run_widened(name: str, run: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    dtype = next(tensor.dtype for tensor in tensors_in(args) if tensor.dtype in HALF_TYPES)
    originals: dict[int, Tensor] = {}

    def widen(value: Any) -> Any:
        if isinstance(value, Tensor) and value.dtype is dtype:
            wide = value.float()
            originals[id(wide)] = value
            return wide
        return [widen(item) for item in value] if isinstance(value, list) else value

    def narrow(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return type(value)(map(narrow, value)) if isinstance(value, (list, tuple)) else value
        if (written := originals.get(id(value))) is not None:
            return (written if written.shape == value.shape else written.resize_(value.shape)).copy_(value)
        return value.to(dtype) if value.dtype is torch.float32 else value

    wide_args, wide_kwargs = [*map(widen, args)], {key: widen(value) for key, value in kwargs.items()}
    result = run(*wide_args, **wide_kwargs)
    if name == _ATTENTION:  # the log-sum-exp, which backward needs, stays in fp32
        return narrow(result[0]), result[1]
    return narrow(result)
