"""The functions of CUDA's libdevice, which the interpreter lacks."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from torch import Tensor
from triton.language.extra import libdevice as any_backend
from triton.language.extra.cuda import libdevice as cuda
from triton.runtime import interpreter

from syncbench._hooks.patches import patched
from syncbench._sim.private.dispatcher import KERNELS
from syncbench._sim.private.patching import Patches

_NAMED_AS_IN_TORCH = """
    abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 expm1 floor
    fmod hypot isinf isnan ldexp lgamma log log10 log1p log2 nextafter pow rsqrt signbit sin sinh sqrt tan
    tanh trunc
"""


def _round_half_away(x: Tensor) -> Tensor:
    return torch.where((x - x.trunc()).abs() == 0.5, x + x.sign() / 2, x.round())


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in _NAMED_AS_IN_TORCH.split()},
    **{
        f"fast_{name}f": getattr(torch, name) for name in ("cos", "exp", "log", "log2", "log10", "pow", "sin")
    },
    **dict.fromkeys(("rint", "llrint", "nearbyint", "float2int_rn"), torch.round),
    **dict.fromkeys(("round", "llround"), _round_half_away),
    **dict.fromkeys(("div_rn", "fast_dividef"), torch.div),
    **dict.fromkeys(("finitef", "isfinited"), torch.isfinite),
    "add_rn": torch.add,
    "sub_rn": torch.sub,
    "mul_rn": torch.mul,
    "rcp_rn": torch.reciprocal,
    "sqrt_rn": torch.sqrt,
    "fast_tanf": torch.tan,
    "fast_tanhf": torch.tanh,
    "erfcx": torch.special.erfcx,
    "normcdf": torch.special.ndtr,
    "normcdfinv": torch.special.ndtri,
    "exp10": lambda x: 10**x,
    "fma": lambda x, y, z: x.double() * y + z,
    "saturatef": lambda x: x.nan_to_num().clamp(0, 1),
}


def for_cuda(function: Callable[..., Any]) -> Callable[..., Any]:
    """Those in `triton.language.extra.libdevice` are empty: the compiler puts a backend's in their place."""
    is_libdevice = function.__module__ in (any_backend.__name__, cuda.__name__)
    return _INTERPRETED.get(function.__name__, function) if is_libdevice else function


def _call(name: str, declared: Callable[..., Any] | None, *args: Any, **kwargs: Any) -> Any:
    """CUDA's declaration checks the types and broadcasts. Then it asks the builder for the values."""
    if declared is None or name not in _FUNCTIONS:
        raise NotImplementedError(f"libdevice.{name}")
    compute = functools.partial(_compute, _FUNCTIONS[name])
    with patched(interpreter.interpreter_builder, "create_extern_elementwise", compute):
        return declared(*args, **kwargs, _semantic=interpreter.interpreter_semantic)


def _compute(function: Callable[..., Tensor], library: str, path: str, symbol: str, *call: Any) -> Any:
    operands, result_type, _ = call
    with KERNELS.excluded():
        result = function(*(torch.from_numpy(np.array(operand.data)) for operand in operands)).numpy()
    return interpreter.TensorHandle(result.astype(interpreter._get_np_dtype(result_type)), result_type.scalar)


_INTERPRETED = {
    name: functools.partial(_call, name, declared if tl.core.is_builtin(declared) else None)
    for name, _ in inspect.getmembers(any_backend, inspect.isfunction)
    for declared in [getattr(cuda, name, None)]
}


def _refuse_extern(library: str, path: str, symbol: str, *call: Any) -> None:
    raise NotImplementedError(f"the external function {symbol}")


def install(patches: Patches) -> None:
    patches.add(interpreter.interpreter_builder, create_extern_elementwise=_refuse_extern)
    patches.add(any_backend, **_INTERPRETED)
    patches.add(cuda, **_INTERPRETED)
