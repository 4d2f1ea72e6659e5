"""Finding a program's loop unaided: its module calls, backward calls and optimizer steps."""

import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.module_tracker import ModuleTracker

from syncbench._capture.dynamo import never_compiled
from syncbench._session.patches import patched

_autograd = ModuleTracker()
"""Only for `is_bw`, torch's public way to ask whether this thread is inside a backward pass."""


class LoopListener(Protocol):
    def optimizer_made(self) -> None: ...

    def module_begins(self) -> None:
        """An outermost module call."""

    def module_ended(self) -> None: ...

    def forward(self) -> None:
        """An outermost module call that records gradients, so it may be work towards an update."""

    def training(self) -> None:
        """A backward pass or an optimizer step is about to start."""

    def backward(self) -> None: ...

    def stepped(self, optimizer: Optimizer, number: int, skipped: bool | torch.Tensor) -> None:
        """An attempted step of the optimizer with that number. A tensor is nonzero if it was skipped."""


class _ThreadState(threading.local):
    is_inside_module = False
    is_inside_backward = False
    has_stepped = False


class LoopFinder:
    """It keeps compiled graphs whole: backward and optimizers break them anyway, and modules go unseen."""

    def __init__(self, listener: LoopListener) -> None:
        self._listener = listener
        self._thread = _ThreadState()
        self._numbers: weakref.WeakKeyDictionary[Optimizer, int] = weakref.WeakKeyDictionary()
        self._unused_numbers = itertools.count()

    @contextmanager
    def installed(self) -> Iterator[None]:
        wrappers: list[tuple[object, str, Callable[..., Any]]] = [
            (torch.nn.Module, "__call__", self._around_module),
            (torch.autograd, "backward", self._around_backward),
            (torch.amp.GradScaler, "step", self._around_scaled_step),
            (Optimizer, "__init__", self._around_new_optimizer),
        ]
        with ExitStack() as stack:
            for owner, name, wrap in wrappers:
                original = vars(owner)[name]
                stack.enter_context(patched(owner, name, functools.wraps(original)(wrap(original))))
            stack.enter_context(register_optimizer_step_pre_hook(self._before_step))
            stack.enter_context(register_optimizer_step_post_hook(self._after_step))
            yield

    def _around_module(self, call: Callable[..., Any]) -> Callable[..., Any]:
        listener, thread, is_compiling = self._listener, self._thread, torch.compiler.is_compiling

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            # Activation checkpointing calls modules again during backward.
            if is_compiling() or thread.is_inside_module or _autograd.is_bw:
                return call(*args, **kwargs)
            if torch.is_grad_enabled():
                listener.forward()
            listener.module_begins()
            thread.is_inside_module = True
            try:
                return call(*args, **kwargs)
            finally:
                thread.is_inside_module = False
                listener.module_ended()

        return wrapper

    def _around_backward(self, backward: Callable[..., None]) -> Callable[..., None]:
        @never_compiled
        def wrapper(*args: Any, **kwargs: Any) -> None:
            # A torch function mode calls it again, and so does reentrant checkpointing.
            if self._thread.is_inside_backward or _autograd.is_bw:
                backward(*args, **kwargs)
                return
            self._listener.training()
            self._listener.backward()
            self._thread.is_inside_backward = True
            try:
                backward(*args, **kwargs)
            finally:
                self._thread.is_inside_backward = False

        return wrapper

    def _around_scaled_step(self, step: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(scaler: torch.amp.GradScaler, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            self._thread.has_stepped = False
            result = step(scaler, optimizer, *args, **kwargs)
            if scaler.is_enabled() and isinstance(optimizer, Optimizer) and not self._thread.has_stepped:
                self._report_step(optimizer, skipped=True)
            return result

        return wrapper

    def _around_new_optimizer(self, initialise: Callable[..., None]) -> Callable[..., None]:
        def wrapper(*args: Any, **kwargs: Any) -> None:
            initialise(*args, **kwargs)
            self._listener.optimizer_made()

        return wrapper

    @never_compiled
    def _before_step(self, optimizer: Optimizer, *_: object) -> None:
        if not _autograd.is_bw:
            self._listener.training()
        self._thread.has_stepped = False

    @never_compiled
    def _after_step(self, optimizer: Optimizer, *_: object) -> None:
        # A step that calls its parent class's, or another optimizer's, ends twice but counts once.
        if not self._thread.has_stepped:
            self._thread.has_stepped = True
            found_inf = getattr(optimizer, "found_inf", None)  # GradScaler lends this to fused optimizers
            self._report_step(optimizer, skipped=found_inf if isinstance(found_inf, torch.Tensor) else False)

    @never_compiled
    def _report_step(self, optimizer: Optimizer, skipped: bool | torch.Tensor) -> None:
        if optimizer not in self._numbers:
            self._numbers[optimizer] = next(self._unused_numbers)
        self._listener.stepped(optimizer, self._numbers[optimizer], skipped)
