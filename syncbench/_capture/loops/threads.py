"""Noticing when threads are given work, and when one dies of an exception, which leaves the exit code 0."""

import functools
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

from syncbench._hooks.patches import patched


@contextmanager
def watching_handovers(handed_over: Callable[[FrameType], None]) -> Iterator[None]:
    """`handed_over` is given the frame that made the call."""

    def watched(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            handed_over(sys._getframe(1))
            return result

        return wrapper

    methods = [
        (threading.Thread, "start"),
        (ThreadPoolExecutor, "submit"),
        (queue.Queue, "put"),
        (queue.Queue, "put_nowait"),
    ]
    with ExitStack() as stack:
        for owner, name in methods:
            stack.enter_context(patched(owner, name, watched(vars(owner)[name])))
        yield


@contextmanager
def watching_crashes(crashed: Callable[[Exception], None]) -> Iterator[None]:
    """`crashed` is called in the dying thread. It does not rely on `excepthook`, which programs replace."""
    start = threading.Thread.start

    @functools.wraps(start)
    def start_watched(thread: threading.Thread) -> None:
        run = thread.run

        def run_watched() -> None:
            vars(thread).pop("run", None)  # or the thread would hold on to itself
            try:
                run()
            except Exception as error:
                crashed(error)
                raise

        vars(thread)["run"] = run_watched
        start(thread)

    with patched(threading.Thread, "start", start_watched):
        yield
