"""Arithmetic in bf16 and fp8.

NumPy has neither, so the interpreter holds their bits as integers. It would add and compare those, and it
rounds wrongly when it converts. Here each operation is done in fp32, and torch rounds the result.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime.interpreter import ReduceOps, ScanOps, TensorHandle, interpreter_builder

from syncbench._sim.private.dispatcher import KERNELS
from syncbench._sim.private.patching import Patches

_TORCH_TYPES = {
    "bf16": torch.bfloat16,
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e5": torch.float8_e5m2,
    "fp8e4b8": torch.float8_e4m3fnuz,
    "fp8e5b16": torch.float8_e5m2fnuz,
}
_BITS = {1: torch.uint8, 2: torch.uint16}


def _is_narrow_type(dtype: Any) -> bool:
    return bool(dtype.scalar.is_bf16() or dtype.scalar.is_fp8())


def _is_narrow(value: object) -> bool:
    # The interpreter labels the result of a comparison with the type of what was compared.
    return isinstance(value, TensorHandle) and _is_narrow_type(value.dtype) and value.data.dtype != np.bool_


def _torch_type(dtype: Any) -> torch.dtype:
    if dtype.scalar.name not in _TORCH_TYPES:
        raise NotImplementedError(f"the type {dtype.scalar.name}")
    return _TORCH_TYPES[dtype.scalar.name]


def _widened(value: Any) -> Any:
    if not _is_narrow(value):
        return value
    with KERNELS.excluded():
        data = torch.from_numpy(value.data.copy()).view(_torch_type(value.dtype)).float().numpy()
    return TensorHandle(data, tl.float32)


def _narrowed(data: Any, dtype: Any) -> Any:
    narrow = _torch_type(dtype)
    if narrow.itemsize == 1:  # a GPU's conversion saturates
        data = np.clip(data, -torch.finfo(narrow).max, torch.finfo(narrow).max)
    with KERNELS.excluded():
        bits = torch.from_numpy(np.array(data, np.float32)).to(narrow).view(_BITS[narrow.itemsize]).numpy()
    return TensorHandle(bits, dtype.scalar)


def _compute(operate: Callable[..., Any], *operands: Any) -> Any:
    """For an operation whose result, unless it is true or false, has the type of its float operands."""
    narrow = next(filter(_is_narrow, operands), None)
    if narrow is None:
        return operate(*operands)
    result = operate(*map(_widened, operands))
    if result.data.dtype == np.bool_:
        return TensorHandle(result.data, tl.int1)
    return _narrowed(result.data, narrow.dtype)


def _dot(multiply: Callable[..., Any], left: Any, right: Any, total: Any, *options: Any) -> Any:
    return _compute(lambda total: multiply(_widened(left), _widened(right), total, *options), total)


def _cast(cast: Callable[..., Any], source: Any, dtype: Any) -> Any:
    source = _widened(source)
    return _narrowed(source.data, dtype) if _is_narrow_type(dtype) else cast(source, dtype)


def _convert(source: Any, dtype: Any, rounding: Any) -> Any:
    if rounding != ir.ROUNDING_MODE.RTZ:
        return interpreter_builder.cast_impl(source, dtype)
    exact, nearest = _widened(source).data, interpreter_builder.cast_impl(source, dtype)
    # With sign and magnitude apart, one less in the bits is one step towards zero.
    bits = nearest.data.view(f"u{nearest.data.itemsize}")
    towards_zero = bits - (np.abs(_widened(nearest).data) > np.abs(exact))
    return TensorHandle(towards_zero.view(nearest.data.dtype), dtype.scalar)


def _bf16(number: float) -> Any:
    return _narrowed([number], tl.bfloat16)


def _fold(apply: Callable[..., Any], operation: Any, operands: Any) -> Any:
    """A reduction or a scan. On a GPU the order, and so the rounding on the way, is the compiler's choice."""
    if not (isinstance(operands, tuple) and any(_is_narrow(operand.handle) for operand in operands)):
        return apply(operation, operands)
    wide = tuple(operand.to(tl.float32) if _is_narrow(operand.handle) else operand for operand in operands)
    results = zip(apply(operation, wide), operands, strict=True)
    return tuple(result.to(operand.dtype) for result, operand in results)


def _atomic(update: Callable[..., Any], kind: Any, pointers: Any, values: Any, mask: Any, *order: Any) -> Any:
    if not (_is_narrow(values) and kind == ir.ATOMIC_OP.FADD):
        return update(kind, pointers, values, mask, *order)
    before = np.zeros_like(values.data)
    for lane in zip(*np.nonzero(mask.data), strict=True):  # in turn, since two may have one address
        pointer = tl.tensor(TensorHandle(pointers.data[lane][None], pointers.dtype), pointers.dtype)
        old = tl.load(pointer)
        tl.store(pointer, old + tl.tensor(TensorHandle(values.data[lane][None], values.dtype), values.dtype))
        before[lane] = old.handle.data.item()
    return TensorHandle(before, values.dtype)


def _dot_scaled(multiply: Callable[..., Any], *operands: Any) -> Any:
    if any(isinstance(operand, TensorHandle) and operand.dtype.scalar.is_bf16() for operand in operands):
        raise NotImplementedError("tl.dot_scaled on bf16")
    return multiply(*operands)


def install(patches: Patches) -> None:
    for name in ("binary_op", "unary_op", "ternary_op", "create_fma", "create_erf", "create_rsqrt"):
        patches.wrap(interpreter_builder, name, _compute)
    patches.wrap(interpreter_builder, "create_dot", _dot)
    patches.wrap(interpreter_builder, "cast_impl", _cast)
    patches.wrap(interpreter_builder, "create_atomic_rmw", _atomic)
    if hasattr(interpreter_builder, "create_dot_scaled"):
        patches.wrap(interpreter_builder, "create_dot_scaled", _dot_scaled)
    patches.add(interpreter_builder, create_fp_to_fp=_convert, get_bf16=_bf16)
    for operation in (ReduceOps, ScanOps):
        patches.wrap(operation, "apply", _fold)
