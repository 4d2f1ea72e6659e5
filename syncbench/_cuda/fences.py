"""Waits for the whole device, for an event, or at a barrier. Sync debug mode misses them."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Literal

import torch
import torch.distributed

from syncbench._hooks.dynamo import unseen_by_dynamo
from syncbench._hooks.faults import guarded
from syncbench._hooks.patches import patched, patched_builtin

Scope = Literal["stream", "device", "event"]


@contextmanager
def watched_fences(
    waited: Callable[[str, Scope], None], muted: Callable[[], AbstractContextManager[None]]
) -> Iterator[None]:
    def reporting(wait: Callable[..., Any], op: str, scope: Scope, blocks: Callable[..., bool]) -> Any:
        would_block = guarded(blocks)

        @functools.wraps(wait)
        @unseen_by_dynamo
        def fence(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling() or not would_block(*args, **kwargs):
                return wait(*args, **kwargs)
            with muted():
                result = wait(*args, **kwargs)
            waited(op, scope)
            return result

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
        if torch.distributed.is_available():
            group = torch.distributed.ProcessGroup
            fence = reporting(group.barrier, "c10d::barrier", "stream", _is_blocking_nccl)
            stack.enter_context(patched(group, "barrier", fence))
        yield


def _has_device(*_: object) -> bool:
    return bool(torch.cuda.is_initialized())


def _is_recorded(event: Any) -> bool:
    """An event gets its handle when it is first recorded. Until then there is nothing to wait for."""
    return bool(event.cuda_event if isinstance(event, torch.cuda.Event) else event.event_id)


def _is_blocking_nccl(group: Any, opts: Any = None, **_: object) -> bool:
    """Such a barrier waits for the stream. From torch 2.16 on, it does so without a warning."""
    if getattr(opts, "asyncOp", True) or opts.device is None or opts.device.type != "cuda":
        return False
    return "nccl" in group._get_backend(opts.device).name() and not torch.cuda.is_current_stream_capturing()
