"""Syncs in the backward pass, which CUDA runs on threads of its own.

A sync in a built-in formula is warned of once the pass is over, on the thread that started it. One in
a hook or a custom function is warned of at once, on a thread that has neither the program's stack nor
its `no_sync()` and `allow()`. So each pass carries those along.
"""

import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch

from syncbench._hooks.dynamo import call_unseen, skipped_by_dynamo, unseen_by_dynamo
from syncbench._hooks.faults import guarded
from syncbench._hooks.patches import patched
from syncbench._session.session import block_in_force, rules
from syncbench._source.sites import Locator, RawStack

_internals: Any = torch._C


@dataclass(slots=True)
class Pass:
    """One call of `backward()` or `grad()`."""

    frame: FrameType
    thread: int
    rules: dict[str, Any]
    origins: deque[tuple[str, RawStack]] = field(default_factory=deque)
    """The node and forward stack of each sync that is yet to be warned of, if those are traced."""
    overdue: Exception | None = None
    """What a sync should have raised, where C++ gave it no way to."""


_running: dict[int, Pass] = {}
"""By the thread that started it."""


@unseen_by_dynamo
def _rules() -> dict[str, Any]:
    """With those of a generator's block, which are not the thread's."""
    return {**vars(rules), **block_in_force()._asdict()}


@unseen_by_dynamo
def current_pass() -> Pass | None:
    """On an autograd thread, None also while several threads run a pass: it might be anyone's."""
    if own := _running.get(threading.get_ident()):
        return own
    passes = list(_running.values())
    return passes[0] if len(passes) == 1 and _internals._current_graph_task_id() != -1 else None


def is_engine(frame: FrameType) -> bool:
    return frame.f_code.co_name == "_engine_run_backward"


@contextmanager
def watched_passes() -> Iterator[None]:
    run_backward = torch.autograd._engine_run_backward  # type: ignore[attr-defined]

    @skipped_by_dynamo
    def run(*args: Any, **kwargs: Any) -> Any:
        if current_pass():  # reentrant checkpointing: the outer pass leads to the program
            return run_backward(*args, **kwargs)
        thread = threading.get_ident()
        running = _running[thread] = call_unseen(Pass, sys._getframe(1), thread, _rules())
        try:
            result = run_backward(*args, **kwargs)
        finally:
            del _running[thread]
        if running.overdue:
            raise running.overdue
        return result

    with patched(torch.autograd, "_engine_run_backward", run):
        yield


class _ForwardStack(list[str]):
    """Anomaly mode wants a list of lines, which it prints if the node fails."""

    def __init__(self, stack: RawStack) -> None:
        super().__init__(f'  File "{code.co_filename}", line {line}\n' for code, line in reversed(stack))
        self.stack = stack


@contextmanager
def traced_origins(locator: Locator) -> Iterator[None]:
    """Fill in `Pass.origins`. This slows every operator, and some of that lasts until the process ends.

    Anomaly mode notes each node's forward stack, and torch's GPU tracer calls back during a wait, while
    the node is still running.
    """
    import torch.fx.traceback
    from torch.cuda._gpu_trace import StreamSynchronizationCallbacks

    raw_stack = guarded(locator.raw_stack)

    @guarded
    def waiting(stream: int) -> None:
        node, running = _internals._current_autograd_node(), current_pass()
        python = sys._getframe(2).f_back  # past the guard, and torch's caller of callbacks
        if node and running and (python is None or is_engine(python)):
            stack = getattr(node.metadata.get("traceback_"), "stack", ())
            running.origins.append((node.name(), stack))

    @unseen_by_dynamo
    def forward_stack() -> list[str]:
        return _ForwardStack(raw_stack(sys._getframe().f_back) or ())

    with ExitStack() as stack:
        _internals._activate_gpu_trace()
        StreamSynchronizationCallbacks.add_callback(waiting)
        stack.callback(StreamSynchronizationCallbacks.callback_list.remove, waiting)
        stack.enter_context(patched(torch.fx.traceback, "format_stack", forward_stack))
        stack.enter_context(torch.autograd.set_detect_anomaly(True, check_nan=False))
        yield
