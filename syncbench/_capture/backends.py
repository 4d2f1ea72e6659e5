"""Choosing a backend, and keeping track of the one that is on. There is at most one in a process."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Literal, Protocol

from syncbench._errors import UsageError
from syncbench._options import DEFAULT_OPTIONS, RunOptions
from syncbench._session.session import Session

BACKEND_NAMES = ("auto", "cuda", "sim")


class Backend(Protocol):
    """Makes "cuda" work, and reports to its session each time that the host would wait."""

    name: Literal["cuda", "sim"]
    session: Session

    def activated(self) -> AbstractContextManager[None]:
        """Hook into torch, for all threads. On exit torch is as it was."""

    def queue_work(self, ms: float) -> None:
        """Queue a kernel of that length on the current stream."""

    def device_uses(self) -> int:
        """A number that grows whenever the program puts data or work on the device."""


_lock = threading.RLock()
_active: Backend | None = None
_entries = 0
_activation = ExitStack()


def active() -> Backend | None:
    return _active


def required(feature: str) -> Backend:
    if _active is None:
        raise UsageError(f'{feature} needs a backend: use it inside `with syncbench.backend("auto"):`')
    return _active


def known_name(name: str) -> str:
    if name not in BACKEND_NAMES:
        raise UsageError(f"unknown backend {name!r}: choose from {', '.join(BACKEND_NAMES)}")
    return name


def resolve(name: str) -> Literal["cuda", "sim"]:
    """The backend that `name` means on this machine."""
    known_name(name)
    if _active is not None:  # inside "sim", torch claims to have a GPU
        if name not in ("auto", _active.name):
            raise UsageError(f"cannot start the {name} backend inside the {_active.name} backend")
        return _active.name
    if name == "sim":
        return "sim"
    import torch

    if torch.cuda.is_available():
        return "cuda"
    if name == "cuda":
        raise UsageError("the cuda backend needs a GPU, and torch finds none: use the sim backend")
    return "sim"


@contextmanager
def running(
    name: str,
    *,
    options: RunOptions = DEFAULT_OPTIONS,
    working_directory: Path | None = None,
    instrumented: bool = True,
) -> Iterator[Backend]:
    """Switch a backend on, or join the one that is on already. The last to leave switches it off.

    For timing, a backend that is not `instrumented` keeps out of torch and only serves `device_work()`.
    """
    global _active, _entries
    import torch  # noqa: F401  # first, because under `profile` this import starts a backend

    with _lock:
        resolved = resolve(name)
        if _active is None:
            backend = _create(resolved, Session(working_directory, options))
            if instrumented:
                _activation.enter_context(backend.activated())
            _active = backend
        backend = _active
        _entries += 1
    try:
        yield backend
    finally:
        with _lock:
            _entries -= 1
            if not _entries:
                _active = None
                _activation.close()


@contextmanager
def unhooked(backend: Backend) -> Iterator[None]:
    """Take the running backend's hooks out of torch for a while, to time code without their cost."""
    with _lock:
        _activation.close()
    try:
        yield
    finally:
        with _lock:
            _activation.enter_context(backend.activated())


def _create(name: Literal["cuda", "sim"], session: Session) -> Backend:
    if name == "cuda":
        from syncbench._cuda.backend import CudaBackend

        return CudaBackend(session)
    from syncbench._sim.backend import SimBackend

    return SimBackend(session)
