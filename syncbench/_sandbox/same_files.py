"""Collecting the files that `--same` names."""

import os
from pathlib import Path

from syncbench._errors import UsageError

LARGEST_OUTPUT = 200_000_000


def require_file_or_nothing(path: Path) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        raise UsageError(
            f"{path}: --same needs a JSON, CSV or text file that the program writes, and this is no file"
        )


def read_output(path: Path, name: str, max_bytes: int | None) -> bytes | None:
    if not os.path.isfile(path):
        return None
    limit = max_bytes or LARGEST_OUTPUT
    if path.stat().st_size > limit:
        raise UsageError(f"{name}: it is larger than {limit / 1e6:g} MB; raise the limit with --max-size")
    return path.read_bytes()
