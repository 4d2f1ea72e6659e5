"""Hearing which line a frame has reached, at the least cost that this Python allows.

A frame that is followed keeps its `Follower` in `f_trace`, so the two live equally long.
"""

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from syncbench._hooks.host_clock import traced_calls
from syncbench._hooks.thread_hooks import in_each_new_thread, set_hook
from syncbench._python import HAS_MONITORING

_SLEPT_THROUGH = {
    "<frozen importlib._bootstrap>": "_load_unlocked",
    "torch/_dynamo/convert_frame.py": "_compile",
    "torch/optim/optimizer.py": "zero_grad",
    "syncbench/_sim/mode.py": "__torch_function__",
}
"""Functions that are slow or much called, by file. Tracing is off until they return, or until an event."""


class Follower:
    """It is told of each line that its frame reaches."""

    line = offset = -1
    is_jumping_back = False

    def move(self, frame: FrameType, line: int, jumped_back: bool) -> None:
        raise NotImplementedError

    def __call__(self, frame: FrameType, event: str, argument: object) -> None:
        if event == "line":
            line, offset = frame.f_lineno, frame.f_lasti
            jumped_back = line == self.line or offset <= self.offset
            self.offset = offset
            self.move(frame, line, jumped_back)


def follower_of(frame: FrameType) -> Any:
    follower = frame.f_trace
    return follower if isinstance(follower, Follower) else None


class _OnFrameExit:
    """Left in a frame's `f_trace`, it rings when the frame is gone. No return is heard with tracing off."""

    def __init__(self, ring: Callable[[], object]) -> None:
        self._ring, self._thread = ring, threading.get_ident()

    def __call__(self, *_: object) -> None:
        pass

    def __del__(self) -> None:
        if threading.get_ident() == self._thread:  # a traceback may keep a frame for another to drop
            self._ring()


class _Tracing:
    """Python 3.11 has only `sys.settrace`, which slows all code. So it is off wherever it can be."""

    def __init__(
        self, is_wanted: Callable[[FrameType], object], greet: Callable[[FrameType], object]
    ) -> None:
        """`greet` is shown each frame that starts in a file whose first frame `is_wanted`."""
        self.may_pause = True
        self._is_installed = False
        ways: dict[str, Callable[[FrameType], object] | None] = {}

        def way_with(frame: FrameType) -> Callable[[FrameType], object] | None:
            filename = frame.f_code.co_filename.replace("\\", "/")
            if filename.endswith(tuple(_SLEPT_THROUGH)):
                return self._sleep_through
            return greet if is_wanted(frame) else None

        def on_call(frame: FrameType, event: str, argument: object) -> None:
            traced_calls[0] += 1
            try:
                way = ways[frame.f_code.co_filename]
            except KeyError:
                way = ways[frame.f_code.co_filename] = way_with(frame)
            if way:
                way(frame)

        self._on_call = on_call
        self.callbacks: list[Callable[..., object]] = [
            on_call,
            Follower.__call__,
            _OnFrameExit.__call__,
            _OnFrameExit.__del__,
        ]

    @contextmanager
    def installed(self) -> Iterator[None]:
        self._is_installed = True
        self.resume()
        try:
            with in_each_new_thread(self.resume):
                yield
        finally:
            self._is_installed = False
            if sys.gettrace() is self._on_call:
                set_hook(sys.settrace, None)

    def is_taken(self) -> bool:
        """Whether a debugger or a coverage tool traces this thread."""
        return sys.gettrace() not in (None, self._on_call)

    def follow(self, frame: FrameType, follower: Follower) -> None:
        frame.f_trace = follower

    def pause(self) -> None:
        if self.may_pause and sys.gettrace() is self._on_call:
            set_hook(sys.settrace, None)

    def resume(self) -> bool:
        """Whether lines may have been missed."""
        was_off = sys.gettrace() is None
        if was_off and self._is_installed:
            set_hook(sys.settrace, self._on_call)
        return was_off

    def _sleep_through(self, frame: FrameType) -> None:
        if self.may_pause and frame.f_code.co_name in _SLEPT_THROUGH.values():
            set_hook(sys.settrace, None)
            frame.f_trace = _OnFrameExit(self.resume)


class _Monitoring:
    """From Python 3.12 on, only the code that is followed pays."""

    _TOOLS = (4, 3)
    """The two that Python reserves for nobody."""

    def __init__(
        self, is_wanted: Callable[[FrameType], object], greet: Callable[[FrameType], object]
    ) -> None:
        self.may_pause = True
        self._api: Any = sys.monitoring  # type: ignore[attr-defined, unused-ignore]
        self._is_wanted, self._attach = is_wanted, greet
        self.callbacks: list[Callable[..., object]] = [self._on_start, self._on_line, self._on_jump]
        self._tool = next((tool for tool in self._TOOLS if self._api.get_tool(tool) is None), None)

    @contextmanager
    def installed(self) -> Iterator[None]:
        api, tool = self._api, self._tool
        if tool is None:
            yield
            return
        callbacks = {
            api.events.PY_START: self._on_start,
            api.events.LINE: self._on_line,
            api.events.JUMP: self._on_jump,
        }
        api.use_tool_id(tool, "syncbench")
        for event, callback in callbacks.items():
            api.register_callback(tool, event, callback)
        api.set_events(tool, api.events.PY_START)
        api.restart_events()
        try:
            yield
        finally:
            api.set_events(tool, 0)
            for event in callbacks:
                api.register_callback(tool, event, None)
            api.free_tool_id(tool)

    def is_taken(self) -> bool:
        return self._tool is None or sys.gettrace() is not None  # it would need `f_trace`

    def follow(self, frame: FrameType, follower: Follower) -> None:
        frame.f_trace = follower
        self._api.set_local_events(self._tool, frame.f_code, self._api.events.LINE | self._api.events.JUMP)

    def pause(self) -> None:
        pass

    def resume(self) -> bool:
        return False

    def _on_start(self, code: CodeType, offset: int) -> object:
        frame = sys._getframe(1)
        if self.is_taken() or (self._is_wanted(frame) and self._attach(frame)):
            return None
        return self._api.DISABLE

    def _on_line(self, code: CodeType, line: int) -> None:
        if follower := follower_of(frame := sys._getframe(1)):
            jumped_back, follower.is_jumping_back = follower.is_jumping_back, False
            follower.move(frame, line, jumped_back)

    def _on_jump(self, code: CodeType, source: int, target: int) -> object:
        if target > source:
            return self._api.DISABLE
        if (follower := follower_of(frame := sys._getframe(1))) and (line := _line_at(code, target)):
            if line == follower.line:
                follower.move(frame, line, True)
            else:  # its line is heard next. Until then, a frame of Python 3.13 shows the line that it leaves
                follower.is_jumping_back = True
        return None


@functools.lru_cache(maxsize=1024)
def _line_at(code: CodeType, offset: int) -> int | None:
    return next((line for start, end, line in code.co_lines() if start <= offset < end), None)


LineEvents = _Monitoring if HAS_MONITORING else _Tracing
