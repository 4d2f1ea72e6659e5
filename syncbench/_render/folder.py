"""The files of one result in `--out`, which may hold other people's files, or be another run's too."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from syncbench import _out
from syncbench._errors import UsageError
from syncbench._inputs import identify
from syncbench._record import store
from syncbench._record.result import Result
from syncbench._render import tables
from syncbench._render.markdown import SIGNATURE

RESULT = "result.json"
_REPORTS = {"report.md": SIGNATURE, "pr.md": SIGNATURE, "report.html": SIGNATURE, **tables.CSV_HEADERS}
"""Each with the text that marks it as ours."""


def plot_signature(name: str) -> str:
    """It holds the file's name, so a plot that the user has renamed in order to keep it is theirs."""
    return f"syncbench, as {name};"


def require_usable(path: Path) -> None:
    _out.require_usable(path, RESULT, *_REPORTS)


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def save(self, result: Result) -> None:
        path = self._path / RESULT
        if not _is_result(path):
            _out.set_aside(path)
        store.save(result, path)

    def write(self, name: str, content: bytes | str) -> None:
        _out.write(self._path / name, content, _signature(name))

    def remove_stale(self) -> None:
        """Remove our plots and reports of earlier results, which would pass for this one's."""
        for path in self._path.iterdir():
            is_candidate = path.suffix in (".png", ".svg") or path.name in _REPORTS
            if is_candidate and not path.is_symlink() and _out.is_signed(path, _signature(path.name)):
                with contextlib.suppress(OSError):
                    path.unlink()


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


def _signature(name: str) -> bytes:
    return os.fsencode(_REPORTS.get(name) or plot_signature(name))


def _is_result(path: Path) -> bool:
    try:
        return path.is_file() and identify(path) == "result"
    except (OSError, UsageError):
        return False
