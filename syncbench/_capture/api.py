"""The functions that a program calls."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from syncbench._capture import backends
from syncbench._capture.scopes import Scope
from syncbench._events import Event, StepEnd, Sync, Wait
from syncbench._secrets import redact_source


@dataclass
class Recording:
    """What `watch()` saw."""

    syncs: list[Sync] = field(default_factory=list)
    """One entry for each wait, in order, with `.kind .op .file .line .function .caller`."""


@contextmanager
def backend(name: str = "auto") -> Iterator[None]:
    """Make "cuda" work and its syncs visible, in all threads.

    `name` is "cuda" for a real GPU, "sim" for a simulated one, or "auto" for a GPU if there is one.
    """
    with backends.running(name):
        yield


@contextmanager
def watch() -> Iterator[Recording]:
    """Record the syncs of all threads. Watches nest, and need a backend."""
    recording = Recording()

    def keep_sync(event: Event) -> None:
        if isinstance(event, Wait):
            recording.syncs.append(event.sync)

    with backends.required("watch()").session.listening(keep_sync):
        yield recording


def no_sync() -> Scope:
    """Raise a RuntimeError at any line where this thread syncs. Also a decorator; needs a backend."""
    return Scope(lambda: backends.required("no_sync()"), forbidden=True, allowed=None)


def allow(reason: str) -> Scope:
    """Exempt this thread's syncs from `no_sync()` and from gates. Also a decorator.

    Reports still list them, with the reason.
    """
    if not isinstance(reason, str) or not reason.strip():
        raise ValueError('allow() needs a reason, as in allow("the loss is logged once an epoch")')
    return Scope(forbidden=False, allowed=redact_source(reason))


def step() -> None:
    """Mark the end of a step, in place of the steps that syncbench finds. Does nothing outside a backend."""
    if active := backends.active():
        active.session.emit(StepEnd(basis="marked"))


def device_work(ms: float) -> None:
    """Queue `ms` milliseconds of device work, to stand for a large model. Does nothing outside a backend."""
    if not (math.isfinite(ms) and ms >= 0):
        raise ValueError(f"device_work() needs a length of 0 ms or more, not {ms}")
    if ms and (active := backends.active()):
        active.queue_work(ms)
