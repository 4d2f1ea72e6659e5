"""A lock for hooks, which the program's signal handler may leave by an exception at any call."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

_Self = TypeVar("_Self")
_Parameters = ParamSpec("_Parameters")
_Returned = TypeVar("_Returned")


def locked(
    method: Callable[Concatenate[_Self, _Parameters], _Returned],
) -> Callable[Concatenate[_Self, _Parameters], _Returned]:
    """The same method, run while holding its object's `_lock`, which is an RLock.

    On Python 3.14 a handler can raise between a `with` statement's `__enter__` and its block. The lock would
    stay taken, and the program would hang at the next sync of another thread.
    """

    @functools.wraps(method)
    def holding(self: Any, /, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Returned:
        lock = self._lock
        if lock._is_owned():
            return method(self, *args, **kwargs)
        try:
            lock.acquire()
            return method(self, *args, **kwargs)
        finally:
            try:  # noqa: SIM105  # a handler could raise on the way into `suppress`
                lock.release()
            except RuntimeError:  # the wait for it was interrupted
                pass

    return holding
