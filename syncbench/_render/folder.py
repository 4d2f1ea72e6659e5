"""Writing into a folder that may hold other people's files, or be another run's `--out` too.

Each file says by its content that it is ours. A list of our files could go stale; content cannot.
"""

import contextlib
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from syncbench._errors import UsageError
from syncbench._files import replace_file, require_writable_folder
from syncbench._inputs import identify
from syncbench._record import store
from syncbench._record.result import Result
from syncbench._render import tables
from syncbench._render.markdown import SIGNATURE

RESULT = "result.json"
REPORTS = ("report.md", "report.html", *tables.CSV_HEADERS)
_SIGNED_WITHIN = 70_000
"""Bytes from the start. report.md is signed at its end, and is shorter than this."""


def plot_signature(name: str) -> str:
    """It holds the file's name, so a plot that the user has renamed in order to keep it is theirs."""
    return f"syncbench, as {name};"


def require_usable(path: Path) -> None:
    require_writable_folder(path)
    for name in (RESULT, *REPORTS):
        if (path / name).is_dir():
            raise UsageError(f"{path / name}: cannot write it: it is a folder")


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._written: set[str] = set()
        self.set_aside: list[tuple[Path, Path]] = []
        """Other people's files that had a name that we need, and their new names."""

    def save(self, result: Result) -> None:
        store.save(result, self._claim(RESULT))

    def write(self, name: str, content: bytes | str) -> None:
        replace_file(self._claim(name), content)

    def remove_stale(self) -> None:
        """Remove our plots and reports of earlier results, which would pass for this one's."""
        for path in self._path.iterdir():
            is_candidate = path.suffix in (".png", ".svg") or path.name in REPORTS
            if is_candidate and path.name not in self._written and not path.is_symlink() and _is_ours(path):
                with contextlib.suppress(OSError):
                    path.unlink()

    def _claim(self, name: str) -> Path:
        path = self._path / name
        if path.is_file() and path.stat().st_size and not _is_ours(path):
            names = (path.with_stem(f"{path.stem}.kept{f'-{n}' * (n > 1)}") for n in itertools.count(1))
            free = next(candidate for candidate in names if not os.path.lexists(candidate))
            try:
                path.rename(free)
            except OSError as error:
                raise UsageError(
                    f"{path}: it is not ours, and cannot be set aside: {error.strerror}"
                ) from None
            self.set_aside.append((path, free))
        self._written.add(name)
        return path


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Folder]:
    """Hold the folder, so that two runs that write to it leave one whole report and not a mixture."""
    require_usable(path)
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):  # some network file systems have no locks
                descriptor = os.open(path, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield Folder(path)


def _is_ours(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        if path.name == RESULT:
            return identify(path) == "result"
        with path.open("rb") as file:
            start = file.read(_SIGNED_WITHIN)
    except (OSError, UsageError):
        return False
    if path.name in tables.CSV_HEADERS:
        return start.startswith(tables.CSV_HEADERS[path.name].encode())
    return (SIGNATURE if path.name in REPORTS else plot_signature(path.name)).encode() in start
