"""Noticing a thread that dies of an exception. Python prints it, and the process still exits with 0."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from syncbench._session.patches import patched


def in_one_line(error: BaseException) -> str:
    return ": ".join(filter(None, (type(error).__name__, str(error).strip().partition("\n")[0])))


@contextmanager
def watching_threads(crashed: Callable[[Exception], None]) -> Iterator[None]:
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
