"""Collecting the files that `--same` names."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from syncbench._errors import UsageError

LARGEST_OUTPUT = 200_000_000


def require_file_or_nothing(path: Path) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        raise UsageError(
            f"{path}: --same needs a JSON, CSV or text file that the program writes, and this is no file"
        )


@contextmanager
def vacated(path: Path) -> Iterator[None]:
    """Set aside what is at `path`, so that no earlier output can pass for this run's."""
    kept = path.with_name(f".syncbench-{uuid.uuid4().hex}-{path.name[-100:]}")
    try:
        if os.path.isfile(path):
            path.rename(kept)
    except OSError as error:
        raise UsageError(f"{path}: cannot set it aside for --same: {error.strerror}") from None
    try:
        yield
    finally:
        if kept.exists():
            kept.replace(path)
        elif os.path.isfile(path):
            path.unlink()


def read_output(path: Path, name: str, max_bytes: int | None) -> bytes | None:
    if not os.path.isfile(path):
        return None
    limit = max_bytes or LARGEST_OUTPUT
    if path.stat().st_size > limit:
        raise UsageError(f"{name}: it is larger than {limit / 1e6:g} MB; raise the limit with --max-size")
    return path.read_bytes()
