"""The simulator's hold on torch's dispatcher, all of it through private API.

A TorchDispatchMode would be the public way to see operators, but while one is on, torch's C++ takes
other, sync-free paths than on a GPU. So the simulator claims dispatch keys that torch leaves unused.
A key acts only in threads that include it, which lets its kernels stay registered for good.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch

from syncbench._errors import UsageError
from syncbench._sim.private.internals import Operator

_C: Any = torch._C
_TENSOR_TYPES = ("Tensor", "Optional[Tensor]")
_NUMBER_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
_SHARED_BY_BACKENDS = ("CompositeExplicitAutogradNonFunctional", "CompositeExplicitAutograd")
_BELOW_SUBCLASSES = ("Fake", "CustomRNGKeyId", "Metal", "Vulkan", "FPGA")
"""The best first. Fake runs before Python up to torch 2.12, and torch uses it itself from 2.16."""
_ABOVE_AUTOGRAD = ("TESTING_ONLY_GenericMode", "TESTING_ONLY_GenericWrapper", "DeferredInit")


class Key:
    """A dispatch key, and its switches for the current thread."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._key = _C._parse_dispatch_key(name)
        self.set_included = functools.partial(_C._dispatch_tls_set_dispatch_key_included, self._key)
        self.set_excluded: Callable[[bool], None] = functools.partial(
            _C._dispatch_tls_set_dispatch_key_excluded, self._key
        )
        self.is_included = functools.partial(_C._dispatch_tls_is_dispatch_key_included, self._key)
        self.is_excluded = functools.partial(_C._dispatch_tls_is_dispatch_key_excluded, self._key)
        self.keys = _C.DispatchKeySet(self._key)
        self.excluded = functools.partial(_C._ExcludeDispatchKeyGuard, self.keys)
        self.included = functools.partial(_C._IncludeDispatchKeyGuard, self._key)

    def runs_before(self, other: str) -> bool:
        return int(self._key) > int(_C._parse_dispatch_key(other))

    def claim(self, fallback: Callable[..., Any] | None) -> None:
        """Send every operator to `fallback(operator, *args, **kwargs)`, or with None let them all pass."""
        _library("_", self.name).fallback(self.name, fallback or torch.library.fallthrough_kernel, False)

    def register(self, name: str, kernel: Callable[..., Any] | None, namespace: str = "aten") -> None:
        """Send one overload to `kernel(*args, **kwargs)`, or with None let it pass."""
        _library(namespace, self.name).impl(
            name, self.name, kernel or torch.library.fallthrough_kernel, False
        )


class KeyPair(Key):
    """Two keys that are switched as one. Kernels are registered with the first."""

    def __init__(self, first: Key, second: Key) -> None:
        super().__init__(first.name)
        self.second = second
        self.set_included = _both(first.set_included, second.set_included)
        self.set_excluded = _both(first.set_excluded, second.set_excluded)
        self.keys = first.keys | second.keys
        self.excluded = functools.partial(_C._ExcludeDispatchKeyGuard, self.keys)


def _both(first: Callable[[bool], None], second: Callable[[bool], None]) -> Any:
    def switch(is_on: bool) -> None:
        first(is_on)
        second(is_on)

    return switch


_free = [
    name
    for name in (*_BELOW_SUBCLASSES, *_ABOVE_AUTOGRAD)
    if (key := _C._parse_dispatch_key(name)) is not None and not _C._dispatch_has_backend_fallback(key)
]


def _take(candidates: Sequence[str], is_suitable: Callable[[Key], bool] = lambda key: True) -> Key:
    for key in (Key(name) for name in candidates if name in _free):
        if is_suitable(key):
            _free.remove(key.name)
            return key
    raise UsageError(
        f"the sim backend needs one of the dispatch keys {', '.join(candidates)}, and all are taken"
    )


def _take_key_for_kernels() -> Key:
    key = _take(_BELOW_SUBCLASSES, lambda key: not key.runs_before("Python"))
    return key if key.runs_before("BackendSelect") else KeyPair(key, _take(_ABOVE_AUTOGRAD))


AUTOCAST = _take(_ABOVE_AUTOGRAD)
"""Above autograd, like the key of CUDA's autocast, which CPU tensors never reach."""
COMPOSITES = _take(_ABOVE_AUTOGRAD)
"""Above autograd: sees composite operators before they are taken apart."""
KERNELS = _take_key_for_kernels()
"""Below autograd and tensor subclasses: sees the operators that would launch kernels.

Where only a key among the backends' is free, some calls go past it, and it comes paired with a key
above autograd. `bypasses` catches those calls.
"""
CPU_AUTOCAST = Key("AutocastCPU")


def without_our_keys(keys: Any) -> Any:
    return keys - KERNELS.keys - COMPOSITES.keys - AUTOCAST.keys


def wrap_kernel(name: str, backend: str, wrapper: Callable[..., Any]) -> None:
    """Send an ATen overload to `wrapper(original, *args, **kwargs)` on a backend that has a kernel for it."""
    if not _C._dispatch_has_computed_kernel_for_dispatch_key(qualified_name := f"aten::{name}", backend):
        return
    key = _C._parse_dispatch_key(backend)
    original = _C._dispatch_get_computed_kernel_for_dispatch_key(qualified_name, key).call_boxed
    _library("aten", backend).impl(name, backend, functools.partial(wrapper, original), True)


def factories() -> list[str]:
    """The ATen overloads whose device is named and not taken from a tensor."""
    names = _C._dispatch_get_registrations_for_dispatch_key("BackendSelect")
    return [
        name
        for name in (name.removeprefix("aten::") for name in names if name.startswith("aten::"))
        if not takes_tensors(_C._get_schema(*_parts(f"aten::{name}")))
    ]


def takes_tensors(schema: Any) -> bool:
    return any("Tensor" in str(argument.type) for argument in schema.arguments)


def _parts(qualified_name: str) -> tuple[str, str]:
    packet, _, overload = qualified_name.partition(".")
    return packet, overload


def foreign_operators_shared_by_backends() -> set[str]:
    """Qualified names. Their one kernel serves every backend's key, and so comes before a fallback there."""
    registered = map(_C._dispatch_get_registrations_for_dispatch_key, _SHARED_BY_BACKENDS)
    return {name for names in registered for name in names if not name.startswith("aten::")}


@functools.cache  # dropping a library would undo its registrations
def _library(namespace: str, key: str) -> Any:
    return _C._dispatch_library("IMPL", namespace, key, __file__, 0)


def operators_in(namespace: str) -> list[str]:
    """All overloads, named as in "add.Tensor" and "abs"."""
    prefix = f"{namespace}::"
    return [name.removeprefix(prefix) for name in _C._dispatch_get_all_op_names() if name.startswith(prefix)]


@functools.cache
def _aten_overloads() -> dict[str, list[str]]:
    overloads = defaultdict(list)
    for name in operators_in("aten"):
        overloads[name.partition(".")[0]].append(name)
    return dict(overloads)


def overloads_of(name: str) -> list[str]:
    """The ATen overloads that "add", "add.Tensor" or "abs.default" stands for in this release."""
    packet, _, overload = name.partition(".")
    known = _aten_overloads().get(packet, [])
    return [other for other in known if not overload or other == name.removesuffix(".default")]


def operator_named(name: str, namespace: str = "aten") -> Operator:
    packet, overload = _parts(name)
    operator: Operator = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
    return operator


def has_kernel(qualified_name: str, key: str) -> bool:
    try:
        return bool(_C._dispatch_has_kernel_for_dispatch_key(qualified_name, key))
    except RuntimeError:  # an operator of TorchScript, which the dispatcher does not know
        return False


def has_python_kernel(qualified_name: str, key: str) -> bool:
    return f"{qualified_name.replace('::', '/')}/{key}" in torch.library._impls


@functools.cache
def composites() -> frozenset[str]:
    """The ATen overloads that autograd takes apart, so that only their pieces reach the backend."""
    names = _C._dispatch_get_registrations_for_dispatch_key("CompositeImplicitAutograd")
    return frozenset(
        name.removeprefix("aten::")
        for name in names
        if name.startswith("aten::") and not has_kernel(name, "CPU") and not is_made_of_operators(name)
    )


def is_made_of_operators(qualified_name: str) -> bool:
    """Whether every backend shares one implementation, which calls other operators."""
    return is_shared_by_backends(qualified_name) and not has_kernel(qualified_name, "CPU")


def is_shared_by_backends(qualified_name: str) -> bool:
    return any(has_kernel(qualified_name, key) for key in _SHARED_BY_BACKENDS)


def schema_of(operator: Operator) -> Any:
    return operator._schema


def parameters_of(operator: Operator) -> dict[str, tuple[int, Any]]:
    """Each parameter's position and default."""
    arguments = enumerate(operator._schema.arguments)
    return {argument.name: (position, argument.default_value) for position, argument in arguments}


def number_restorer(operator: Operator) -> Callable[[Sequence[Any]], Sequence[Any]] | None:
    """What mends the arguments of an operator, where that may be needed.

    C++ wraps the 5 of `x % 5` in a tensor. Python gets it as a number again, and most operators refuse that.
    """
    schema = operator._schema
    slots = [i for i, argument in enumerate(schema.arguments) if str(argument.type) in _TENSOR_TYPES][:3]
    if len(slots) < 2 or _C._should_allow_numbers_as_tensors(schema.name.partition("::")[2]):
        return None

    def restore(args: Sequence[Any]) -> Sequence[Any]:
        for slot in slots:
            if slot < len(args) and type(number := args[slot]) in _NUMBER_TYPES:
                dtype = torch.result_type(
                    next((a for a in args if isinstance(a, torch.Tensor)), number), number
                )
                with KERNELS.excluded():
                    exact = torch.tensor(number, dtype=_NUMBER_TYPES[type(number)])
                    args = (*args[:slot], exact.to(dtype), *args[slot + 1 :])
        return args

    return restore


def entry_point(operator: Operator) -> Callable[..., Any]:
    """Calls the operator from the top of the dispatcher, with no Python frame in between."""
    return operator._op  # type: ignore[no-any-return, unused-ignore]


def past_function_modes(operator: Operator) -> Callable[..., Any]:
    """Like `entry_point`, but no `__torch_function__` hears of this one call."""
    return functools.partial(_C._dispatch_call_boxed, operator._handle)


def kernel_past_function_modes(operator: Operator, backend: str) -> Callable[..., Any] | None:
    """Like `kernel_of`, but no `__torch_function__` hears of this one call."""
    if kernel_of(operator, backend) is None:
        return None
    key = _C._parse_dispatch_key(backend)
    kernel = _C._dispatch_get_computed_kernel_for_dispatch_key(operator.name(), key)
    return functools.partial(kernel.call_boxed, _C.DispatchKeySet(key))


def kernel_of(operator: Operator, backend: str) -> Callable[..., Any] | None:
    """Calls the operator's kernel for a backend, past all dispatch keys."""
    for key in (backend, *_SHARED_BY_BACKENDS, "CompositeImplicitAutograd"):
        if has_kernel(operator.name(), key):  # torch does not check this, and would crash
            return functools.partial(operator._op_dk, getattr(_C.DispatchKey, key))
    return None
