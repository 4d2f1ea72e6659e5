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
from syncbench._sim.internals import Operator

_C: Any = torch._C
_TENSOR_TYPES = ("Tensor", "Optional[Tensor]")
_NUMBER_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
_SHARED_BY_BACKENDS = ("CompositeExplicitAutogradNonFunctional", "CompositeExplicitAutograd")


class Key:
    """A dispatch key, and its switches for the current thread."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._key = _C._parse_dispatch_key(name)
        self.set_included = functools.partial(_C._dispatch_tls_set_dispatch_key_included, self._key)
        self.set_excluded = functools.partial(_C._dispatch_tls_set_dispatch_key_excluded, self._key)
        self.is_excluded = functools.partial(_C._dispatch_tls_is_dispatch_key_excluded, self._key)
        self.keys = self._key and _C.DispatchKeySet(self._key)
        self.excluded = functools.partial(_C._ExcludeDispatchKeyGuard, self.keys)
        self.included = functools.partial(_C._IncludeDispatchKeyGuard, self._key)

    def claim(self, fallback: Callable[..., Any] | None) -> None:
        """Send every operator to `fallback(operator, *args, **kwargs)`, or with None let them all pass."""
        if self._key is None or _C._dispatch_has_backend_fallback(self._key):
            raise UsageError(
                f"the sim backend needs the dispatch key {self.name}, "
                f"which torch {torch.__version__} or another library has taken"
            )
        _library("_", self.name).fallback(self.name, fallback or torch.library.fallthrough_kernel, False)

    def register(self, name: str, kernel: Callable[..., Any] | None, namespace: str = "aten") -> None:
        """Send one overload to `kernel(*args, **kwargs)`, or with None let it pass."""
        _library(namespace, self.name).impl(
            name, self.name, kernel or torch.library.fallthrough_kernel, False
        )


KERNELS = Key("Fake")
"""Below autograd and tensor subclasses: sees the operators that would launch kernels."""
COMPOSITES = Key("TESTING_ONLY_GenericWrapper")
"""Above autograd: sees composite operators before they are taken apart."""
AUTOCAST = Key("TESTING_ONLY_GenericMode")
"""Above autograd, like the key of CUDA's autocast, which CPU tensors never reach."""
CPU_AUTOCAST = Key("AutocastCPU")


def without_our_keys(keys: Any) -> Any:
    return keys - KERNELS.keys - COMPOSITES.keys - AUTOCAST.keys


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


def operator_named(name: str) -> Operator:
    packet, _, overload = name.partition(".")
    operator: Operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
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
    is_shared = any(has_kernel(qualified_name, key) for key in _SHARED_BY_BACKENDS)
    return is_shared and not has_kernel(qualified_name, "CPU")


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


def kernel_of(operator: Operator, backend: str) -> Callable[..., Any] | None:
    """Calls the operator's kernel for a backend, past all dispatch keys."""
    for key in (backend, *_SHARED_BY_BACKENDS, "CompositeImplicitAutograd"):
        if has_kernel(operator.name(), key):  # torch does not check this, and would crash
            return functools.partial(operator._op_dk, getattr(_C.DispatchKey, key))
    return None
