"""Which guard this machine offers."""

import functools
import os
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from syncbench._sandbox.launcher.plan import Guard, Plan
from syncbench._sandbox.scratch import private_folder

_GUARDS: dict[str, tuple[Guard, ...]] = {"linux": ("layer", "landlock"), "darwin": ("sandbox-exec",)}
_MOST_SURVEYED = 5000


@functools.cache
def available() -> Guard | None:
    """The best one that works. Each is tried for real, since the ways to forbid one are many."""
    return next(filter(_works, _GUARDS.get(sys.platform, ())), None)


def _works(guard: Guard) -> bool:
    with private_folder() as folder:
        if guard == "layer":  # where the temporary folder takes no overlay, all would be read-only
            return can_change_in_layer(folder)
        return _succeeds(Plan(folder=str(folder), guard=guard, writable=["/dev"]), ["/bin/sh", "-c", ":"])


def can_change_in_layer(folder: Path) -> bool:
    """Not on some network file systems, nor in a user namespace if it has another owner or group."""
    with private_folder() as own:
        plan = Plan(folder=str(own), guard="layer", likely_folders=list(map(str, folder.parents)))
        return _succeeds(plan, ["touch", "-c", str(folder)])


def holds_foreign_files(checkout: Path, tracked: Iterable[str]) -> bool:
    """Whether git or the program may want to change one that a user namespace cannot: it has another owner
    or group. The search takes the tracked files, and the others from the top down."""
    own = os.geteuid(), os.getegid()
    if not own[0]:
        return False
    writable = (path for path in islice(_top_down(checkout), _MOST_SURVEYED) if os.access(path, os.W_OK))
    for path in chain(writable, (str(checkout / name) for name in tracked)):
        with suppress(OSError):
            status = os.lstat(path)
            if (status.st_uid, status.st_gid) != own:
                return True
    return False


def _top_down(top: Path) -> Iterator[str]:
    waiting = deque([str(top)])
    while waiting:
        with suppress(OSError), os.scandir(waiting.popleft()) as entries:
            for entry in entries:
                yield entry.path
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)


def _succeeds(plan: Plan, command: list[str]) -> bool:
    done = subprocess.run([*plan.command(), *command], stdin=subprocess.DEVNULL, capture_output=True)
    return not done.returncode
