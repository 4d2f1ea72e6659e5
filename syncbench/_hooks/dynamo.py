"""Keeping our hooks out of what `torch.compile` makes of a program. This does not import Dynamo.

Dynamo meets a hook in two ways. While it traces a caller it may inline the hook, so a hook that stands in
for a function goes straight to the original if `torch.compiler.is_compiling()`. And after a graph break it
tries to compile each frame that runs, unless that frame's code is marked as here.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

import torch

from syncbench._hooks.faults import guarded

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Parameters = ParamSpec("_Parameters")
_Returned = TypeVar("_Returned")


def skipped_by_dynamo(function: _Function) -> _Function:
    """For a hook that calls on into the program: its own frame is never compiled, but its callees may be."""
    return _marked(function, callees="DEFAULT")


def unseen_by_dynamo(function: _Function) -> _Function:
    """For code that is all ours: neither its frame nor any that it leads to is compiled."""
    return _marked(function, callees="SKIP")


def _marked(function: _Function, callees: str) -> _Function:
    """On a torch that cannot mark code, hooks still work outside compiled code. `cuda` says so in a note."""
    with suppress(AttributeError):
        frames: Any = torch._C._dynamo.eval_frame
        strategy = frames._FrameExecStrategy(frames._FrameAction.SKIP, getattr(frames._FrameAction, callees))
        frames.set_code_exec_strategy(function.__code__, strategy)
    return function


unseen_by_dynamo(guarded(id))  # all guards share one code object, and none calls on into the program


@unseen_by_dynamo
def call_unseen(
    function: Callable[_Parameters, _Returned], *args: _Parameters.args, **kwargs: _Parameters.kwargs
) -> _Returned:
    return function(*args, **kwargs)
