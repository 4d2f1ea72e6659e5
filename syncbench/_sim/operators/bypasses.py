"""Catching the calls that go past the kernels' key, where that key is one of the backends'.

Such a key sits just above the dense kernels. Three kinds of call never reach it.
"""

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch

from syncbench._sim.private import dispatcher
from syncbench._sim.private.dispatcher import KERNELS, KeyPair
from syncbench._sim.private.internals import functions_unseen, is_tracing
from syncbench._sim.private.patching import Patches

Interceptor = Callable[..., Any]

_LAYOUTS = ("SparseCPU", "SparseCsrCPU", "NestedTensorCPU")


def register(keys: KeyPair, interceptors: Mapping[str, Interceptor]) -> None:
    # A factory goes from BackendSelect straight to the CPU, so it is caught on the way down.
    keys.second.claim(None)
    for name in interceptors.keys() & dispatcher.factories():
        keys.second.register(name, functools.partial(_on_factory, name, interceptors[name]))
    # Sparse and nested tensors have kernels above the key.
    layouts = _LAYOUTS if keys.runs_before("Quantized") else (*_LAYOUTS, "QuantizedCPU")
    with warnings.catch_warnings(action="ignore"):  # torch warns that a kernel is replaced
        for name, intercept in interceptors.items():
            for layout in layouts:
                dispatcher.wrap_kernel(name, layout, functools.partial(_on_other_layout, intercept))


def _on_factory(name: str, intercept: Interceptor, /, *args: Any, **kwargs: Any) -> Any:
    if not is_tracing():
        return intercept(*args, **kwargs)
    with functions_unseen(), KERNELS.excluded():
        return dispatcher.operator_named(name)(*args, **kwargs)


def _on_other_layout(
    intercept: Interceptor, kernel: Interceptor, keys: object, /, *args: Any, **kwargs: Any
) -> Any:
    if KERNELS.is_included() and not KERNELS.is_excluded():
        return intercept(*args, **kwargs)
    return kernel(keys, *args, **kwargs)


@functools.cache
def _register_foreign(qualified_name: str, intercept: Interceptor) -> None:
    namespace, _, name = qualified_name.partition("::")

    def by_name(*args: Any, **kwargs: Any) -> Any:  # a program may define the operator anew
        return intercept(dispatcher.operator_named(name, namespace), *args, **kwargs)

    if not dispatcher.has_kernel(qualified_name, KERNELS.name):
        KERNELS.register(name, by_name, namespace)


def install(patches: Patches, intercept_foreign: Interceptor) -> None:
    """A library's operator with one kernel for all backends has it for our key too, ahead of the fallback."""

    def add_kernel(add: Callable[..., None], library: Any, operator: Any, *args: Any, **kwargs: Any) -> None:
        add(library, operator, *args, **kwargs)
        name = operator if isinstance(operator, str) else operator.name()
        qualified_name = name if "::" in name else f"{library.ns}::{name}"
        if dispatcher.is_shared_by_backends(qualified_name):
            _register_foreign(qualified_name, intercept_foreign)

    for qualified_name in dispatcher.foreign_operators_shared_by_backends():
        _register_foreign(qualified_name, intercept_foreign)
    patches.wrap(torch.library.Library, "impl", add_kernel)
