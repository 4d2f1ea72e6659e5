"""The torch function mode through which the simulator sees the program's own calls."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from syncbench._sim.device.call_context import changed
from syncbench._sim.device.gpu import gpu
from syncbench._sim.private.internals import (
    NO_OVERRIDE,
    functions_seen,
    modes,
    pop_mode,
    push_mode,
    subclasses_are_asked,
)
from syncbench._sim.private.redispatch import past_the_mode

Handler = Callable[[Sequence[Any], dict[str, Any]], Any]
_PLAIN_TYPES = frozenset({torch.Tensor, torch.nn.Parameter})


class SimMode(TorchFunctionMode):
    """Hands each call of a torch function to its handler. There is one, `MODE`, on every thread's stack."""

    def __init__(self) -> None:
        super().__init__()
        self.handlers: dict[object, Handler | None] = {}
        """How to run each function met so far. None: as it is."""
        self.choose_handler: Callable[[Any], Handler | None] = lambda function: None

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        try:
            handler = self.handlers[func]
        except KeyError:
            handler = self.handlers.setdefault(func, self.choose_handler(func)) if gpu.is_on else None
        if types and not _PLAIN_TYPES.issuperset(types) and _has_override(types):
            # torch takes a mode off while it handles a call. Passing lets the subclass go first, with
            # the mode on, so we see all that it does, and at last this call again.
            return NotImplemented
        if handler is None:
            return func(*args, **kwargs) if kwargs else func(*args)
        return handler(args, kwargs or {})


def _has_override(types: Sequence[Any]) -> bool:
    for cls in types:
        if cls is not torch.Tensor and cls.__torch_function__ is not NO_OVERRIDE:
            return subclasses_are_asked()
    return False


MODE = SimMode()


def run_inside(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Run a function that the mode was handed, and see the calls that it makes in turn."""
    push_mode(MODE)
    try:
        return past_the_mode(function, tuple(args), kwargs)
    finally:
        pop_mode()


@contextmanager
def mode_on() -> Iterator[None]:
    is_off = gpu.is_on and MODE not in modes()
    if is_off:
        push_mode(MODE)
    try:
        yield
    finally:
        if is_off:
            pop_mode()


@contextmanager
def seen_again() -> Iterator[None]:
    """Around the program's own code, where C++ calls it back from inside a call that we are handling."""
    with mode_on(), functions_seen(), changed(ambient=None, requested=None, mixed=False):
        yield
