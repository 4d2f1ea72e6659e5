"""Giving a run a file other than the one that its revision has."""

import os
import shutil
from pathlib import Path


def put_file(path: Path, source: Path | None) -> None:
    """None removes it. Only the entry itself is replaced, never what a link there leads to."""
    mode = path.stat().st_mode if os.path.isfile(path) else None
    if mode is not None or path.is_symlink():
        path.unlink()
    if source:
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, path)
        path.chmod(source.stat().st_mode if mode is None else mode)
