"""Running a kernel's programs one after another, with `triton.language` switched to Triton's interpreter.

`TRITON_INTERPRET` would not do. It must be set before Triton is imported, copies each tensor to the host
and back, and differs from compiled code in ways that `source`, `narrow_floats` and `libdevice` mend.
"""

import functools
import itertools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from syncbench._sim.device.gpu import refuse
from syncbench._sim.private.patching import Patches
from syncbench._sim.triton_kernels import libdevice, narrow_floats, source

_lock = threading.RLock()  # triton.language is the whole process's
_BOTH_LANGUAGES = SimpleNamespace(__globals__={"tl": tl, "core": tl.core})
_builder = interpreter.interpreter_builder
_STORES = {"create_masked_store": (0, 2), "create_atomic_rmw": (1, 3), "create_atomic_cas": (0, None)}
"""Where each has its pointers and its mask."""


def run(kernel: Any, arguments: dict[str, Any], grid: tuple[int, ...]) -> set[int]:
    """Returns an address from each store, which tells what tensors the kernel has written."""
    stored_at: set[int] = set()
    grid = (*grid, 1, 1)[:3]
    try:
        with _lock, _interpreting(stored_at), np.errstate(all="ignore"):
            function = source.interpreted(kernel)
            values = {each.name: _as_value(each, arguments[each.name]) for each in kernel.params}
            _builder.set_grid_dim(*grid)
            for program in itertools.product(*map(range, grid)):
                _builder.set_grid_idx(*program)
                function(**values)
    except NotImplementedError as lack:
        refuse(
            f"the Triton kernel {kernel.__name__}, which uses {lack}",
            "Call the library's PyTorch version of it",
        )
    return stored_at


def _as_value(parameter: Any, argument: Any) -> Any:
    if parameter.is_constexpr:
        return argument
    if isinstance(argument, float):  # left a Python number, it would not widen the bf16 that it multiplies
        return source.scalar(argument, tl.dtype(parameter.annotation_type or "fp32"))
    if type(argument) is int and parameter.annotation_type:
        return source.scalar(argument, tl.str_to_ty(parameter.annotation_type, None))
    return interpreter._implicit_cvt(argument)


@contextmanager
def _interpreting(stored_at: set[int]) -> Iterator[None]:
    with ExitStack() as undo:
        undo.callback(interpreter._patch_lang(_BOTH_LANGUAGES).restore)
        patches = Patches(undo)
        patches.add(JITFunction, __call__=_call, __get__=_as_method)
        patches.add(tl, range=source.runtime_range)
        patches.add(tl.tensor, __index__=lambda scalar: int(scalar.handle.data.item()))  # 3.6's fails
        patches.add(_builder, create_inline_asm=_refuse_assembly)
        patches.wrap(interpreter.ReduceOps, "apply", _with_interpreted_combiner)
        patches.wrap(interpreter.ScanOps, "apply", _with_interpreted_combiner)
        libdevice.install(patches)
        narrow_floats.install(patches)
        for name, (pointers, mask) in _STORES.items():
            patches.wrap(_builder, name, functools.partial(_store, stored_at, pointers, mask))
        yield


def _store(stored_at: set[int], pointers: int, mask: int | None, store: Any, *args: Any) -> Any:
    addresses = args[pointers].data if mask is None else args[pointers].data[args[mask].data]
    stored_at.update(addresses.ravel()[:1].tolist())
    return store(*args)


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return source.interpreted(function)(*args, **kwargs)


def _as_method(function: Any, instance: object, owner: object = None) -> Any:
    """For `x.sum()`."""
    return functools.partial(function, instance) if isinstance(instance, tl.tensor) else function


def _with_interpreted_combiner(apply: Any, operation: Any, operands: Any) -> Any:
    """The interpreter would call the function as the user wrote it. It knows Triton's own by identity."""
    combine = operation.combine_fn
    if isinstance(combine, JITFunction) and not combine.fn.__module__.startswith("triton."):
        operation.combine_fn = SimpleNamespace(fn=source.interpreted(combine))
    return apply(operation, operands)


def _refuse_assembly(*args: Any) -> None:
    raise NotImplementedError("inline assembly")
