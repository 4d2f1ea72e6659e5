"""Keeping what a program prints, while the user still sees it."""

import os
import select
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_POLL_SECONDS = 0.05
_PIPE_BYTES = 1 << 20
"""No pipe holds more, unless its owner asks."""


@contextmanager
def tee(path: Path, shown_on: int | None) -> Iterator[int]:
    """A file descriptor that children inherit. What they write goes into `path`, and to `shown_on`."""
    source, sink = os.pipe()
    os.set_inheritable(sink, True)
    has_ended = threading.Event()

    def copy() -> None:
        is_last = False
        with open(source, "rb", buffering=0) as pipe, path.open("wb", buffering=0) as file:
            # The end of the pipe is not waited for, since a service that the program left running holds it.
            while not is_last:
                is_last = has_ended.is_set()
                if select.select([pipe], [], [], 0 if is_last else _POLL_SECONDS)[0]:
                    rest = memoryview(pipe.read(_PIPE_BYTES))
                    file.write(rest)
                    with suppress(OSError):  # as after `| head`
                        while rest and shown_on is not None:
                            rest = rest[os.write(shown_on, rest) :]

    copier = threading.Thread(target=copy, daemon=True)
    copier.start()
    try:
        yield sink
    finally:
        has_ended.set()
        copier.join()
        os.close(sink)
