"""Waits for the whole device or for an event. Sync debug mode is silent on both."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Literal

import torch

from syncbench._session.patches import patched, patched_builtin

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
        # A subclass would not do, since streams hand out events of the type itself.
        fence = reporting(torch.Event.synchronize, "Event.synchronize", "event", _is_recorded)
        stack.enter_context(patched_builtin(torch.Event, "synchronize", fence))
        yield


def _has_device(*_: object) -> bool:
    return bool(torch.cuda.is_initialized())


def _is_recorded(event: Any) -> bool:
    """An event gets its handle when it is first recorded. Until then there is nothing to wait for."""
    return bool(event.cuda_event if isinstance(event, torch.cuda.Event) else event.event_id)
