"""Writing edits to the user's own files."""

import errno
import os
import signal
import stat
from collections.abc import Mapping
from contextlib import ExitStack
from io import FileIO
from pathlib import Path

from syncbench._errors import UsageError
from syncbench._signals import stop_signals_go_to


def rewrite_files(contents: Mapping[Path, bytes]) -> None:
    """Change all of these files, or none. In place, so each keeps its owner and its links."""
    with ExitStack() as closing, stop_signals_go_to(signal.SIG_IGN), ExitStack() as undo:
        try:
            files = {}
            for path in contents:
                if not path.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH):  # root could
                    raise PermissionError(errno.EACCES, "it is read-only")
                files[path] = closing.enter_context(FileIO(path, "r+"))
            for path, file in files.items():
                undo.callback(_overwrite, file, file.readall())
                _overwrite(file, contents[path])
        except OSError as error:
            raise UsageError(f"{path}: cannot write it, so no file was changed: {error.strerror}") from None
        undo.pop_all()


def _overwrite(file: FileIO, content: bytes) -> None:
    """The file is never emptied first, so that a full disk still has room for what it held."""
    file.seek(0)
    while content:
        content = content[file.write(content) :]
    file.truncate()
    os.fsync(file.fileno())
