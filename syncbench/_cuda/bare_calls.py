"""Calls into C++ whose warnings torch prints to stderr, out of Python's sight.

torch turns C++ warnings into Python's only inside its hand-written bindings. `torch.ops.*` (and so
every extension's operators, such as torchvision's `nms`) and torch.distributed are bound without that.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.distributed

from syncbench._session.patches import patched


class _Call:
    """`torch.Size([call])` is a hand-written binding that runs our code and changes no state."""

    __slots__ = ("error", "result", "run")

    def __init__(self, run: Callable[[], Any]) -> None:
        self.run = run
        self.result = None
        self.error: BaseException | None = None

    def __index__(self) -> int:
        try:
            self.result = self.run()
        except BaseException as error:  # torch.Size would replace it with a TypeError
            self.error = error
        return 0


def _with_python_warnings(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def bare_call(*args: Any, **kwargs: Any) -> Any:
        call: Any = _Call(functools.partial(function, *args, **kwargs))
        torch.Size((call,))
        try:
            if call.error is not None:
                raise call.error
            return call.result
        finally:
            call.error = None  # its traceback holds this frame, and so the arguments, in a cycle

    return bare_call


def operator_called_in(frame_locals: dict[str, Any]) -> str | None:
    """The name of the operator, given the locals of a `bare_call` frame."""
    callee = next(iter(frame_locals["args"]), None)
    packet = (
        getattr(callee, "overloadpacket", callee) if isinstance(callee, torch._ops.OpOverload) else callee
    )
    return str(packet.__name__) if isinstance(packet, torch._ops.OpOverloadPacket) else None


@contextmanager
def warnings_from_bare_calls() -> Iterator[None]:
    targets: list[tuple[Any, str]] = [
        (torch._ops.OpOverload, "__call__"),
        (torch._ops.OpOverloadPacket, "__call__"),
    ]
    if torch.distributed.is_available():
        targets += [
            (torch.distributed.Work, "wait"),
            (torch._C._distributed_c10d.Reducer, "_rebuild_buckets"),
            (torch.distributed, "_verify_params_across_processes"),
        ]
    with ExitStack() as stack:
        for owner, name in targets:
            stack.enter_context(patched(owner, name, _with_python_warnings(getattr(owner, name))))
        yield
