"""Calling a function that a mode was handed, so that the mode sees the calls inside it but not this one."""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch

from syncbench._sim.private.dispatcher import past_function_modes
from syncbench._sim.private.internals import Operator, functions_unseen

_CHECKS = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")


class _GlobalsWithoutChecks(dict[str, Any]):
    """A live view of a module's globals, in which nothing has a `__torch_function__`."""

    def __init__(self, module_globals: dict[str, Any]) -> None:
        # The interpreter reads these few past `__missing__`.
        special = {name: value for name, value in module_globals.items() if name.startswith("__")}
        super().__init__(special, **dict.fromkeys(_CHECKS, lambda *arguments: False))
        self._module_globals = module_globals

    def __missing__(self, name: str) -> Any:
        value = self._module_globals[name]
        # A private helper asks on its caller's behalf, as `_unique_impl` does for `unique`.
        is_helper = name.startswith("_") and isinstance(value, FunctionType)
        return _without_check(value) if is_helper and _has_check(value) else value


def _has_check(function: FunctionType) -> bool:
    return any(name in function.__globals__ and name in function.__code__.co_names for name in _CHECKS)


@functools.cache
def _without_check(function: Any) -> Callable[..., Any]:
    if isinstance(function, Operator):
        return past_function_modes(function)
    if not isinstance(function, FunctionType):
        return functools.partial(_unseen, function)
    if set(_CHECKS).isdisjoint(function.__code__.co_names) and function.__closure__:
        return _with_unchecked_closure(function)
    if not _has_check(function):
        return functools.partial(_unseen, function)  # it asks in a way that cannot be switched off
    return _copy(function, _GlobalsWithoutChecks(function.__globals__), function.__closure__)


def _with_unchecked_closure(function: FunctionType) -> Callable[..., Any]:
    """For a wrapper, such as `max_pool2d`, whose check is in the functions that it calls."""
    cells = tuple(
        type(cell)(_without_check(cell.cell_contents))
        if isinstance(cell.cell_contents, FunctionType)
        else cell
        for cell in function.__closure__ or ()
    )
    return _copy(function, function.__globals__, cells)


def _copy(function: FunctionType, namespace: dict[str, Any], closure: Any) -> FunctionType:
    copy = FunctionType(function.__code__, namespace, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _unseen(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with functions_unseen():
        return function(*args, **kwargs)


if hasattr(torch.overrides, "redispatch_function"):

    def past_the_mode(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return torch.overrides.redispatch_function(function, (), args, kwargs)

else:  # before torch 2.13

    def past_the_mode(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return _without_check(function)(*args, **kwargs)
