"""What one of our wrappers is calling. Its frame says nothing of that when a sync is warned of there."""

import threading
from collections.abc import Callable
from typing import Any

from syncbench._events import Kind

Name = tuple[Kind, str | None]


class _Innermost(threading.local):
    call: tuple[Callable[[Any], Name], object] | None = None
    """A function that names the call's sync, and its argument. Few calls sync, so naming is put off."""


innermost = _Innermost()


def name() -> Name:
    if innermost.call is None:
        return "unknown", None
    namer, argument = innermost.call
    return namer(argument)
