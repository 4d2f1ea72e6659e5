"""What `no_sync()` and `allow()` return: a context manager that is also a decorator."""

import functools
import inspect
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from types import FrameType
from typing import Any, TypeVar, cast

from syncbench._session import blocks
from syncbench._session.session import raise_overdue, thread_rules

Function = TypeVar("Function", bound=Callable[..., Any])


class Scope(AbstractContextManager[None]):
    """A `no_sync()` or `allow()` block. It may be entered many times, and by several threads at once.

    `precondition` is called on each entry, and may raise.
    """

    def __init__(
        self, precondition: Callable[[], object] = lambda: None, *, forbidden: bool, allowed: str | None
    ) -> None:
        self._precondition = precondition
        self._block = blocks.Block(forbidden, allowed)
        self._entries: list[tuple[FrameType, int, ExitStack]] = []

    def __enter__(self) -> None:
        owner = blocks.owner_of_block(sys._getframe(1))
        entry = self._entered(owner, is_tied=blocks.must_be_tied(owner, self._block))
        self._entries.append((sys._getframe(1), threading.get_ident(), entry))

    def __exit__(self, *_: object) -> None:
        """One scope may be open in several frames and threads, and these need not leave it in order."""
        frame, thread = sys._getframe(1), threading.get_ident()
        own = max(self._entries[::-1], key=lambda entry: (entry[0] is frame, entry[1] == thread))
        self._entries.remove(own)
        own[2].close()

    def __call__(self, function: Function) -> Function:
        """The body of a generator or a coroutine runs after the call has returned, so it needs more."""
        if inspect.isasyncgenfunction(function) or inspect.isclass(function):
            raise TypeError(f"cannot decorate {function.__qualname__}: use a `with` block inside it")

        def call(*args: Any, **kwargs: Any) -> Any:
            with self._entered(sys._getframe(), is_tied=False):
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            with self._entered(sys._getframe(), is_tied=True):
                return (yield from function(*args, **kwargs))

        async def await_it(*args: Any, **kwargs: Any) -> Any:
            with self._entered(sys._getframe(), is_tied=True):
                return await function(*args, **kwargs)

        wrapper: Any = generate if inspect.isgeneratorfunction(function) else call
        wrapper = await_it if inspect.iscoroutinefunction(function) else wrapper
        return cast(Function, functools.wraps(function)(wrapper))

    def _entered(self, owner: FrameType, *, is_tied: bool) -> ExitStack:
        self._precondition()
        entry = ExitStack()
        entry.enter_context(blocks.opened(owner, self._block if is_tied else None))
        if is_tied:
            entry.callback(raise_overdue)
        else:
            entry.enter_context(thread_rules(**self._block._asdict()))
        return entry
