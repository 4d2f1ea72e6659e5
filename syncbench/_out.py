"""The one rule for `--out`: a file of ours is replaced, and anyone else's is kept under another name.

Each file says by its content that it is ours. A list of our files could go stale; content cannot.
"""

import itertools
import os
import sys
from pathlib import Path

from syncbench._errors import UsageError
from syncbench._files import replace_file, require_writable_folder
from syncbench._text.escape import terminal_line

BUNDLE = "reproduce"
"""The folder that `--bundle` copies to."""
_SIGNED_WITHIN = 70_000
"""Bytes from the start. report.md is signed at its end, and is shorter than this."""


def require_usable(folder: Path, *names: str) -> None:
    """Call before long work, so that it does not end with nowhere to write."""
    require_writable_folder(folder)
    for name in names:
        if (folder / name).is_dir():
            raise UsageError(f"{folder / name}: cannot write it: it is a folder")


def write(path: Path, content: bytes | str, signature: bytes) -> None:
    """`signature` is what marks a file of this name as ours."""
    if not is_signed(path, signature):
        set_aside(path)
    replace_file(path, content)


def is_signed(path: Path, signature: bytes) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return signature in file.read(_SIGNED_WITHIN)
    except OSError:
        return False


def set_aside(path: Path) -> None:
    """Rename someone else's file, if there is one, and say so."""
    if not (path.is_file() and path.stat().st_size):
        return
    names = (path.with_stem(f"{path.stem}.kept{f'-{n}' * (n > 1)}") for n in itertools.count(1))
    free = next(name for name in names if not os.path.lexists(name))
    try:
        path.rename(free)
    except OSError as error:
        raise UsageError(f"{path}: it is not ours, and cannot be set aside: {error.strerror}") from None
    warning = f"Warning: {path} was not written by syncbench, so it is kept as {free.name}."
    print(terminal_line(warning), file=sys.stderr)
