"""Which `no_sync()` or `allow()` block holds for the code that is running.

A block normally holds for its thread until it ends. One in a generator can be left open at a `yield`,
and must not hold for the code that runs meanwhile. So it is tied to its frame, and holds while that
frame is on the stack.
"""

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

from syncbench._python import is_coroutine, is_delegating, is_generator

_TEST_RUNNERS = ("_pytest.fixtures", "pluggy._callers")
_ENTERING = ("__enter__", "__aenter__")


class Block(NamedTuple):
    forbidden: bool
    allowed: str | None


_open: dict[FrameType, list[Block | None]] = {}
"""Each frame's blocks, the innermost last. None stands for one that is in its thread's rules."""


def owner_of_block(frame: FrameType) -> FrameType:
    """The frame whose `with` statement it is. A context manager only passes a block on to its user."""
    while (caller := _driver(frame)) and (_is_entering(frame) or (_yields(frame) and _is_entering(caller))):
        frame = caller
    return frame


def must_be_tied(owner: FrameType, block: Block) -> bool:
    """A fixture's block is meant for its test. A coroutine's `no_sync()` is meant for its tasks too."""
    if _yields(owner):
        driver = _driver(owner)
        return not (driver and driver.f_globals.get("__name__") in _TEST_RUNNERS)
    return is_coroutine(owner.f_code) and not block.forbidden


@contextlib.contextmanager
def opened(owner: FrameType, block: Block | None) -> Iterator[None]:
    blocks = _open.setdefault(owner, [])
    blocks.append(block)
    try:
        yield
    finally:
        blocks.pop()
        if not blocks:
            del _open[owner]


def tied_block() -> Block | None:
    """The innermost block around the running code, if that is a tied one."""
    frame: FrameType | None = sys._getframe(1) if _open else None
    while frame is not None and frame not in _open:
        frame = frame.f_back
    return _open[frame][-1] if frame else None


def _driver(frame: FrameType) -> FrameType | None:
    """Its caller, but for generators that only hand on what it yields."""
    caller = frame.f_back
    while caller and _yields(frame) and _yields(caller) and is_delegating(caller):
        caller = caller.f_back
    return caller


def _yields(frame: FrameType) -> bool:
    return is_generator(frame.f_code)


def _is_entering(frame: FrameType) -> bool:
    return frame.f_code.co_name in _ENTERING or frame.f_globals is vars(contextlib)
