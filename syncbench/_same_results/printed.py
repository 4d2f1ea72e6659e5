"""Keeping what a program prints, while the user still sees it."""

import os
import re
import select
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PIPE_BYTES = 1 << 20
"""No pipe holds more, unless its owner asks."""
_CONTROL = re.compile(rb"(\r\n|[\r\n]|\x1b\[[0-9;?]*[A-Za-z])")
_LINE_OF_SOURCE = re.compile(rb'(\.py(?::|", line ))\d+')
_WARNING = re.compile(rb"^\S+: (\w*Warning: )", re.MULTILINE)
_QUOTED_SOURCE = re.compile(rb"^(\w*Warning: .*\n)  \S.*\n", re.MULTILINE)


def left_on_screen(printed: bytes) -> bytes:
    """What a terminal would show in the end, since how often a progress bar is redrawn is chance.

    The places of warnings and of log calls are left out: an edit moves them, and they are no output.
    """
    lines, row, overwrites = [b""], 0, False
    for part in _CONTROL.split(printed):
        if part in (b"\n", b"\r\n"):
            row, overwrites = row + 1, True
            lines += [b""] * (row == len(lines))
        elif part == b"\r":
            overwrites = True
        elif part.startswith(b"\x1b[") and part.endswith(b"A"):
            row = max(0, row - int(part[2:-1] if part[2:-1].isdigit() else 1))
        elif part == b"\x1b[2K":
            lines[row] = b""
        elif part and not part.startswith(b"\x1b["):
            lines[row], overwrites = part if overwrites else lines[row] + part, False
    screen = b"".join(line.rstrip() + b"\n" for line in lines if line.strip())
    return _LINE_OF_SOURCE.sub(rb"\1", _QUOTED_SOURCE.sub(rb"\1", _WARNING.sub(rb"\1", screen)))


@contextmanager
def tee(path: Path, shown_on: int | None) -> Iterator[int]:
    """A file descriptor that children inherit. What they write goes into `path`, and to `shown_on`."""
    source, sink = os.pipe()
    os.set_inheritable(sink, True)
    ended, running = os.pipe()

    def copy() -> None:
        is_last = False
        with open(source, "rb", buffering=0) as pipe, path.open("wb", buffering=0) as file:
            # The end of the pipe is not waited for, since a service that the program left running holds it.
            while not is_last:
                ready = select.select([source, ended], [], [])[0]
                is_last = ended in ready
                if source in ready:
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
        os.close(running)
        copier.join()
        os.close(sink)
        os.close(ended)
