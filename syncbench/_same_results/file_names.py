"""Finding a run's files by a glob, and pairing those of two runs."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from syncbench._errors import UsageError

_KINDS_OF_NAME: tuple[Callable[[str], object], ...] = (
    lambda name: re.sub(r"\d+", "0", name),
    lambda name: re.sub(r"[^\W_]*\d[^\W_]*", "0", name),
    lambda name: Path(name).name,
    lambda name: (len(Path(name).parts), re.sub(r"\d+", "0", Path(name).suffix)),
)
"""What may stay the same when a name holds a time or a random id, the most telling first."""


def require_file_or_nothing(pattern: Path) -> None:
    if os.path.exists(pattern) and not os.path.isfile(pattern):
        advice = f"for those in a folder, use '{pattern}/**'"
        raise UsageError(
            f"{pattern}: --same needs a file that the program writes, and this is none; {advice}"
        )


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """A name that is spelled like a glob matches itself. `**` stands for any number of folders."""
    wanted = _parts(pattern)
    return [name for name in names if (parts := _parts(name)) == wanted or _matches(parts, wanted)]


def counterparts(before: Sequence[str], after: Sequence[str]) -> dict[str, str]:
    """From a name in `after` to one in `before`. Files of one kind pair up in the order given."""
    paired = {name: name for name in set(before) & set(after)}
    for kind in _KINDS_OF_NAME:
        taken = set(paired.values())
        free: dict[object, list[str]] = {}
        for name in reversed(before):
            if name not in taken:
                free.setdefault(kind(name), []).append(name)
        for name in after:
            if name not in paired and (alike := free.get(kind(name))):
                paired[name] = alike.pop()
    return paired


def _parts(name: str) -> tuple[str, ...]:
    return Path(os.path.realpath(os.path.expanduser(name))).parts


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not pattern or not parts:
        return not pattern and not parts
    if pattern[0] == "**":
        return not pattern[1:] or any(_matches(parts[skipped:], pattern[1:]) for skipped in range(len(parts)))
    is_alike = parts[0] == pattern[0] or fnmatch.fnmatchcase(parts[0], pattern[0])
    return is_alike and _matches(parts[1:], pattern[1:])
