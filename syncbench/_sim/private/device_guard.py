"""A device guard for fake CUDA tensors. Without one, autograd aborts the process when it meets them."""

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

_REGISTRY = "_ZN3c104impl26device_guard_impl_registryE"  # c10::impl::device_guard_impl_registry
_CUDA = 1
_MOST_METHODS = 64
_replace_guard_that_has_no_devices = getattr(torch._C, "_ensureCUDADeviceGuardSet", None)

# A C++ object is a pointer to its table of methods. This one answers 0 to every question.
_zero = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0)
_methods = (ctypes.c_void_p * _MOST_METHODS)(*[ctypes.cast(_zero, ctypes.c_void_p)] * _MOST_METHODS)
_guard_with_no_devices = ctypes.c_void_p(ctypes.addressof(_methods))


@functools.cache
def registry() -> Any:
    """torch's guards, by device type."""
    (library,) = Path(torch.__file__).with_name("lib").glob("libc10.*")
    return (ctypes.c_void_p * (_CUDA + 1)).in_dll(ctypes.CDLL(str(library)), _REGISTRY)


@contextmanager
def dummy_cuda_guard() -> Iterator[None]:
    """torch has a dummy, but installs it only over a guard that reports no devices. A CPU build has none."""
    if _replace_guard_that_has_no_devices is None:
        raise NotImplementedError(f"torch {torch.__version__} has no device guard for fake CUDA tensors")
    guards = registry()
    real, guards[_CUDA] = guards[_CUDA], ctypes.addressof(_guard_with_no_devices)
    try:
        _replace_guard_that_has_no_devices()
        yield
    finally:
        guards[_CUDA] = real
