"""Keeping the faults of our own hooks from the program that they watch.

Code that only watches runs under `guarded` or `caught`. If it fails, the program goes on as if it had not
been there. Whoever gives a verdict listens here, because syncs may have been missed.
"""

import functools
import itertools
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import ParamSpec, TypeVar

from syncbench._errors import ForbiddenSyncError, in_one_line

_Parameters = ParamSpec("_Parameters")
_Returned = TypeVar("_Returned")

WHERE_TO_REPORT = "Please report this on syncbench's issue tracker, with the output of `syncbench doctor`."
_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LONGEST_ERROR = 200
_MOST_SHOWN = 5

_listeners: list[Callable[[str], None]] = []
_shown: set[str] = set()


def guarded(hook: Callable[_Parameters, _Returned]) -> Callable[_Parameters, _Returned | None]:
    """The same function, but one that reports a fault and returns None. It adds a frame to the stack."""

    @functools.wraps(hook)
    def guard(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Returned | None:
        try:
            return hook(*args, **kwargs)
        except Exception as error:
            report(error)
            return None

    return guard


@contextmanager
def caught() -> Iterator[None]:
    """As `guarded`, for a block that is off the hot path."""
    try:
        yield
    except Exception as error:
        report(error)


@contextmanager
def listening(listener: Callable[[str], None]) -> Iterator[None]:
    """Call `listener` with a description of each fault in the process. It may hold the program's secrets."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def report(error: Exception) -> None:
    """Tell of an exception that was caught in a hook. One that is meant for the program is raised again."""
    if isinstance(error, ForbiddenSyncError) or is_from_signal_handler(error):
        raise error
    with suppress(Exception):  # the stack may be full, or stderr closed
        place = _place_of(error)
        text = (
            f"syncbench's own code failed at {place} ({in_one_line(error)[:_LONGEST_ERROR]}), "
            f"so syncs may be missing. {WHERE_TO_REPORT}"
        )
        for listener in _listeners[:]:
            listener(text)
        if place not in _shown and len(_shown) < _MOST_SHOWN:
            _shown.add(place)
            print(*traceback.format_exception(error), text, sep="", file=sys.stderr)


def _place_of(error: Exception) -> str:
    """The last line of ours that the exception came through."""
    lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    file, line = next((each for each in reversed(lines) if each[0].startswith(_OUR_FOLDER)), lines[-1])
    return f"{file.removeprefix(_OUR_FOLDER)}:{line}"


def is_from_signal_handler(error: Exception) -> bool:
    """A handler runs in whatever code is running. It is known by its arguments: a number, and that frame."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for interrupted, frame in itertools.pairwise(frames):
        variables = (each if type(each) is tuple else (each,) for each in frame.f_locals.values())
        pairs = itertools.pairwise(itertools.chain.from_iterable(variables))
        is_handed_it = any(type(number) is int and value is interrupted for number, value in pairs)
        if is_handed_it and not frame.f_code.co_filename.startswith(_OUR_FOLDER):
            return True
    return False
