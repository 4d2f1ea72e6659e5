"""Setting a thread's trace or profile function while other threads set theirs.

On Python 3.11, `sys.settrace` and `sys.setprofile` raise if another thread is in the middle of the same call,
as it can be once the process has an audit hook. `threading.settrace` would let a new thread die of that.
"""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from syncbench._hooks.patches import patched


def set_hook(setter: Callable[[Any], None], hook: object, retries: int = 100) -> None:
    """The refusal clears Python's flag, so the next attempt seldom fails."""
    try:
        setter(hook)
    except RuntimeError:
        if not retries:
            raise
        set_hook(setter, hook, retries - 1)


def in_each_new_thread(prepare: Callable[[], object]) -> AbstractContextManager[None]:
    bootstrap = vars(threading.Thread)["_bootstrap_inner"]

    def prepare_and_bootstrap(thread: threading.Thread) -> None:
        try:
            prepare()
        finally:  # `start` waits for it
            bootstrap(thread)

    return patched(threading.Thread, "_bootstrap_inner", prepare_and_bootstrap)
