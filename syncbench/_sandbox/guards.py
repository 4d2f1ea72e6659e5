"""Which guard this machine offers."""

import functools
import subprocess
import sys
from pathlib import Path

from syncbench._sandbox.launcher.plan import Guard, Plan
from syncbench._sandbox.scratch import private_folder

_GUARDS: dict[str, tuple[Guard, ...]] = {"linux": ("layer", "landlock"), "darwin": ("sandbox-exec",)}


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


def _succeeds(plan: Plan, command: list[str]) -> bool:
    done = subprocess.run([*plan.command(), *command], stdin=subprocess.DEVNULL, capture_output=True)
    return not done.returncode
