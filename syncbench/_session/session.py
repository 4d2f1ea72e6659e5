"""The hub between a backend, which reports what the program does, and whoever listens."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal

from syncbench._errors import ForbiddenSyncError
from syncbench._events import Event, Kind, Note, Stall, Sync, Wait
from syncbench._hooks.faults import guarded, report
from syncbench._options import DEFAULT_OPTIONS, RunOptions
from syncbench._session.blocks import Block, tied_block
from syncbench._source.sites import NOWHERE, Locator, Place

Listener = Callable[[Event], None]


class _ThreadRules(threading.local):
    forbidden = False
    allowed: str | None = None
    unobserved = False
    overdue: Exception | None = None
    """What a sync inside `no_sync()` should have raised, where C++ gave it no way to."""


rules = _ThreadRules()
"""What `no_sync()` and `allow()` ask of the current thread."""


@contextmanager
def thread_rules(**changes: bool | str | None) -> Iterator[None]:
    previous = {name: getattr(rules, name) for name in changes}
    vars(rules).update(changes)
    try:
        yield
    finally:
        vars(rules).update(previous)
    if "forbidden" in changes:
        raise_overdue()


def raise_overdue() -> None:
    if error := vars(rules).pop("overdue", None):
        raise error


def block_in_force() -> Block:
    return tied_block() or Block(rules.forbidden, rules.allowed)


class Session:
    """One stay inside a backend: it turns the backend's reports into events, and hands them to listeners.

    `backends.running` makes it, and it lasts until the backend is switched off. Any thread may report, and
    listeners are called on that thread, inside the program's own call. Their faults never reach it.
    """

    def __init__(self, working_directory: Path | None = None, options: RunOptions = DEFAULT_OPTIONS) -> None:
        self.options = options
        self.locator = Locator(working_directory or Path.cwd())
        self.wants_launches = False
        """Launches, event records and stream waits cost time to describe, and only a few steps need them."""
        self.notes: list[str] = []
        self.limits: list[str] = []
        """The notes that hold for every run of this session, whatever its program does."""
        self.blind_spots: list[str] = []
        """Those of `limits` that leave syncs uncounted. With any, no count can pass a gate."""
        # Replaced whole, never changed in place, so that emitting needs no lock.
        self._listeners: tuple[Listener, ...] = ()
        self._lock = threading.Lock()

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        with self._lock:
            self._listeners = (*self._listeners, listener)
        try:
            yield
        finally:
            with self._lock:
                self._listeners = tuple(other for other in self._listeners if other is not listener)

    def emit(self, event: Event) -> None:
        if not rules.unobserved:
            event.thread = threading.get_ident()
            for listener in self._listeners:
                try:
                    listener(event)
                except Exception as error:
                    report(error)

    def note(self, text: str, *, is_on_times: bool = False) -> None:
        """Tell the report, once, of something that the backend cannot see or model."""
        if text not in self.notes and not rules.unobserved:
            self.notes.append(text)
            self.emit(Note(text=text, is_on_times=is_on_times, undercounts=text in self.blind_spots))

    def limit(self, text: str, *, undercounts: bool = True) -> None:
        if text not in self.limits:
            self.limits.append(text)
            self.blind_spots += [text] * undercounts
        self.note(text)

    def wait(
        self,
        kind: Kind,
        op: str | None,
        *,
        place: Place | None = None,
        in_backward: bool = False,
        stream: int = 0,
        scope: Literal["stream", "device", "event"] = "stream",
        event: int | None = None,
        nbytes: int = 0,
        is_pinned: bool = False,
        reads_invented: bool = False,
        breaks_graph: bool = False,
        ran_eagerly: bool = False,
    ) -> None:
        """Report a sync at `place`, which is by default the current line. Raises inside `no_sync()`."""
        forbidden, allowed = block_in_force()
        if rules.unobserved or not (self._listeners or forbidden):
            return
        place = place or self._here() or NOWHERE
        sync = Sync(kind, op, place.site, place.caller, place.stack, in_backward, allowed, names=place.names)
        if breaks_graph or ran_eagerly:
            sync = replace(sync, breaks_graph=breaks_graph, ran_eagerly=ran_eagerly)
        wait = Wait(sync=sync, stream=stream, scope=scope, event=event, nbytes=nbytes)
        wait.is_pinned, wait.reads_invented = is_pinned, reads_invented
        self.emit(wait)
        if forbidden:
            raise ForbiddenSyncError(_describe(sync))

    def stall(
        self, kind: Kind, op: str, *, place: Place | None = None, stream: int = 0, nbytes: int = 0
    ) -> None:
        """Report a stall at `place`, which is by default the current line."""
        if self._listeners:
            place = place or self._here() or NOWHERE
            sync = Sync(
                kind,
                op,
                place.site,
                place.caller,
                place.stack,
                allowed=block_in_force().allowed,
                names=place.names,
            )
            self.emit(Stall(sync=sync, stream=stream, nbytes=nbytes))

    @guarded
    def _here(self) -> Place:
        return self.locator.here()


def _describe(sync: Sync) -> str:
    what = f"{sync.kind}, {sync.op}" if sync.op else sync.kind
    where = f" at {sync.site.file}:{sync.site.line}: {sync.site.statement}" if sync.site else ""
    return f"sync ({what}) inside no_sync(){where}"
