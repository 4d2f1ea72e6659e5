"""Waits for the whole device or for an event. Sync debug mode is silent on both."""

import ctypes
import functools
import gc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Literal

import torch

from syncbench._capture.patches import patched

Scope = Literal["device", "event"]


@contextmanager
def watched_fences(
    waited: Callable[[str, Scope], None], muted: Callable[[], AbstractContextManager[None]]
) -> Iterator[None]:
    def reporting(wait: Callable[..., None], op: str, scope: Scope, blocks: Callable[..., bool]) -> Any:
        @functools.wraps(wait)
        def fence(*args: Any) -> None:
            with muted():
                wait(*args)
            if blocks(*args):
                waited(op, scope)

        return fence

    with ExitStack() as stack:
        # Below torch.cuda.synchronize, which a program may have imported by name already.
        for name in ("_cuda_synchronize", "_accelerator_synchronizeDevice"):
            fence = reporting(getattr(torch._C, name), "torch.cuda.synchronize", "device", _has_device)
            stack.enter_context(patched(torch._C, name, fence))
        fence = reporting(torch.cuda.Event.synchronize, "Event.synchronize", "event", _is_recorded)
        stack.enter_context(patched(torch.cuda.Event, "synchronize", fence))
        fence = reporting(torch.Event.synchronize, "Event.synchronize", "event", _is_recorded)
        stack.enter_context(_patched_builtin(torch.Event, "synchronize", fence))
        yield


def _has_device(*_: object) -> bool:
    return bool(torch.cuda.is_initialized())


def _is_recorded(event: Any) -> bool:
    """An event gets its handle when it is first recorded. Until then there is nothing to wait for."""
    return bool(event.cuda_event if isinstance(event, torch.cuda.Event) else event.event_id)


@contextmanager
def _patched_builtin(owner: type, name: str, replacement: object) -> Iterator[None]:
    """Replace a method of a type written in C, which refuses `setattr`.

    A subclass would not do, since streams hand out events of the type itself.
    """
    (methods,) = gc.get_referents(vars(owner))

    def put(method: object) -> None:
        methods[name] = method
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))

    original = methods[name]
    put(replacement)
    try:
        yield
    finally:
        put(original)
