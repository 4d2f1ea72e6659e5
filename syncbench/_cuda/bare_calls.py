"""Calls into C++ whose warnings torch prints to stderr, out of Python's sight.

torch turns C++ warnings into Python's only inside its hand-written bindings. `torch.ops.*` (and so
every extension's operators, such as torchvision's `nms`) and torch.distributed are bound without that.
`stray_warnings` would hear these too, but only a wrapper can name the operator and raise at once.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.distributed

from syncbench._cuda.subscripts import kind_of_index
from syncbench._cuda.wrapped_calls import Name, innermost
from syncbench._hooks.dynamo import skipped_by_dynamo
from syncbench._hooks.patches import patched
from syncbench._record.operators import kind_of, plain_name


class _Call:
    """`torch.Size([call])` is a hand-written binding that runs our code and changes no state."""

    __slots__ = ("error", "result", "run")

    @skipped_by_dynamo
    def __init__(self, run: Callable[[], Any]) -> None:
        self.run = run
        self.result = None
        self.error: BaseException | None = None

    @skipped_by_dynamo
    def __index__(self) -> int:
        try:
            self.result = self.run()
        except BaseException as error:  # torch.Size would replace it with a TypeError
            self.error = error
        return 0


def _with_python_warnings(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    @skipped_by_dynamo
    def bare_call(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **kwargs)
        call: Any = _Call(functools.partial(function, *args, **kwargs))
        outer, innermost.call = innermost.call, (_name_of, args)
        try:
            torch.Size((call,))
            if call.error is not None:
                raise call.error
            return call.result
        finally:
            innermost.call = outer
            call.error = None  # its traceback holds this frame, and so the arguments, in a cycle

    return bare_call


def _name_of(args: tuple[Any, ...]) -> Name:
    callee = args[0] if args else None
    packet = callee.overloadpacket if isinstance(callee, torch._ops.OpOverload) else callee
    if not isinstance(packet, torch._ops.OpOverloadPacket):
        return "unknown", None
    if plain_name(packet.__name__) in ("index", "index_put") and len(args) > 2:
        return kind_of_index(tuple(args[2])), packet.__name__
    return kind_of([packet.__name__]), packet.__name__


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
