"""What `no_sync()` and `allow()` return: a context manager that is also a decorator."""

import functools
import inspect
import threading
import types
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack
from typing import Any, TypeVar, cast

from syncbench._session.session import rules, thread_rules

Function = TypeVar("Function", bound=Callable[..., Any])


class Scope(AbstractContextManager[None]):
    """Changes the thread's rules. `precondition` is called on each entry, and may raise."""

    def __init__(
        self, precondition: Callable[[], object] = lambda: None, **changes: bool | str | None
    ) -> None:
        self._precondition = precondition
        self._changes = changes
        self._entries: dict[int, list[ExitStack]] = {}

    def __enter__(self) -> None:
        self._precondition()
        entry = ExitStack()
        entry.enter_context(thread_rules(**self._changes))
        self._entries.setdefault(threading.get_ident(), []).append(entry)

    def __exit__(self, *_: object) -> None:
        self._entries[threading.get_ident()].pop().close()

    def __call__(self, function: Function) -> Function:
        """The body of a generator or a coroutine runs after the call has returned, so it needs more."""
        if inspect.isasyncgenfunction(function) or inspect.isclass(function):
            raise TypeError(f"cannot decorate {function.__qualname__}: use a `with` block inside it")

        def call(*args: Any, **kwargs: Any) -> Any:
            self._precondition()
            with thread_rules(**self._changes):
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            return (yield from self._resumed(function(*args, **kwargs)))

        async def await_it(*args: Any, **kwargs: Any) -> Any:
            return await self._resumed(function(*args, **kwargs))

        wrapper: Any = generate if inspect.isgeneratorfunction(function) else call
        wrapper = await_it if inspect.iscoroutinefunction(function) else wrapper
        return cast(Function, functools.wraps(function)(wrapper))

    @types.coroutine
    def _resumed(self, body: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Run `body` under our rules, and whatever runs while it is suspended under its own."""
        self._precondition()
        changes = self._changes
        resume: Callable[[Any], Any] = body.send
        value = None
        while True:
            with thread_rules(**changes):
                try:
                    item = resume(value)
                except StopIteration as end:
                    return end.value
                changes = {
                    name: getattr(rules, name) for name in changes
                }  # it may be inside a block of its own
            try:
                resume, value = body.send, (yield item)
            except BaseException as error:
                resume, value = body.throw, error
