"""Telling the user's Ctrl-C from a crash. A supervised program absorbs the signal, and both end its run."""

import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_STOPS = {number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")}


@contextmanager
def listening_for_a_stop() -> Iterator[Callable[[], bool]]:
    """Gives a function that tells whether a signal to stop has come, whichever handler took it."""
    reader, writer = socket.socketpair()
    with reader, writer:
        reader.setblocking(False)
        writer.setblocking(False)

        def has_come() -> bool:
            with suppress(BlockingIOError):
                return not _STOPS.isdisjoint(reader.recv(4096))
            return False

        previous = signal.set_wakeup_fd(writer.fileno())
        try:
            yield has_come
        finally:
            signal.set_wakeup_fd(previous)
