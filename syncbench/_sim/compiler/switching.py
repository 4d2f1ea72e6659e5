"""Switching the simulator off while Dynamo traces, and on again where Dynamo touches real tensors."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch.overrides import TorchFunctionMode

from syncbench._hooks import host_clock
from syncbench._session.session import thread_rules
from syncbench._sim.device.compiled_code import thread
from syncbench._sim.mode import MODE
from syncbench._sim.private.dispatcher import COMPOSITES, KERNELS
from syncbench._sim.private.internals import modes, pop_mode, push_mode


class _Outside(threading.local):
    modes: Sequence[TorchFunctionMode] = ()
    """Those that the code being traced will run under."""


_outside = _Outside()


def programs_modes() -> list[TorchFunctionMode]:
    return [mode for mode in modes() if mode is not MODE]


@contextmanager
def simulator_off() -> Iterator[None]:
    _outside.modes = modes()
    with _switched(programs_modes(), is_tracing=True), thread_rules(unobserved=True), host_clock.paused():
        yield


def with_simulator(run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not thread.is_tracing:
        return run(*args, **kwargs)
    with _switched(_outside.modes, is_tracing=False):
        return run(*args, **kwargs)


@contextmanager
def _switched(stack: Sequence[TorchFunctionMode], *, is_tracing: bool) -> Iterator[None]:
    previous = modes(), thread.is_tracing
    _switch(stack, is_tracing)
    try:
        yield
    finally:
        _switch(*previous)


def _switch(stack: Sequence[TorchFunctionMode], is_tracing: bool) -> None:
    # In this very order, which `editing_modes` would change: `with torch.device(...)` pops what is on top.
    for _ in modes():
        pop_mode()
    for mode in stack:
        push_mode(mode)
    KERNELS.set_included(not is_tracing)
    COMPOSITES.set_included(not is_tracing)
    thread.is_tracing = is_tracing
