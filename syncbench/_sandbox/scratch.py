"""Folders that go away however the command is stopped, short of SIGKILL."""

import os
import shutil
import signal
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from syncbench._signals import stop_signals_go_to


@contextmanager
def private_folder(parent: Path | None = None) -> Iterator[Path]:
    """Inside, SIGTERM and SIGHUP act as Ctrl-C does. None of the three can stop the clean-up."""
    with stop_signals_go_to(signal.default_int_handler):
        folder = Path(tempfile.mkdtemp(prefix="syncbench-", dir=parent)).resolve()
        try:
            yield folder
        finally:
            remove_tree(folder)


def remove_tree(folder: Path) -> None:
    """Also one with closed folders in it. `tempfile` would open those through links, before Python 3.11.8."""
    with stop_signals_go_to(signal.SIG_IGN):
        for top, names, _ in os.walk(folder):
            for inner in (Path(top, name) for name in names):
                with suppress(OSError):
                    if not inner.is_symlink():
                        inner.chmod(stat.S_IRWXU)
        shutil.rmtree(folder, ignore_errors=True)
