"""Following the processes that a program starts with an environment of their own."""

import functools
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

from syncbench._hooks.faults import guarded
from syncbench._hooks.patches import patched

HELPER_VARIABLE = "SYNCBENCH_COMPILER_HELPER"
"""Marks a process that only compiles for `torch.compile`, and that is left alone on purpose."""
_OUR_FOLDER = Path(__file__).resolve().parents[1]


@contextmanager
def following_children() -> Iterator[None]:
    """Put back what gets syncbench into a process, where `subprocess` would start one without it."""
    folders = [each for each in _search_path(os.environ) if Path(each).resolve().is_relative_to(_OUR_FOLDER)]
    start = subprocess.Popen.__init__

    @guarded
    def environment(given: Mapping[Any, Any], caller: FrameType | None) -> dict[str, str] | None:
        """None if it needs no change."""
        theirs = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
        if _is_compiler(caller):
            return theirs | {HELPER_VARIABLE: "1"}
        ours = {name: value for name, value in os.environ.items() if name.startswith("SYNCBENCH_")}
        path = _search_path(theirs)
        if ours.keys() <= theirs.keys() and set(folders) <= set(path):
            return None
        return ours | theirs | {"PYTHONPATH": os.pathsep.join(dict.fromkeys([*folders, *path]))}

    @functools.wraps(start)
    def start_followed(*args: Any, **kwargs: Any) -> None:
        given = os.environ if kwargs.get("env") is None else kwargs["env"]
        if len(args) <= 2 and _is_valid(given) and (changed := environment(given, sys._getframe(1))):
            kwargs["env"] = changed
        start(*args, **kwargs)

    with patched(subprocess.Popen, "__init__", start_followed):
        yield


def _is_valid(environment: object) -> bool:
    """What is not is left for `subprocess` to refuse."""
    return isinstance(environment, Mapping) and all(
        isinstance(part, str | bytes | os.PathLike) for pair in environment.items() for part in pair
    )


def _search_path(environment: Mapping[str, str]) -> list[str]:
    path = environment.get("PYTHONPATH")
    return path.split(os.pathsep) if path else []


def _is_compiler(frame: FrameType | None) -> bool:
    while frame and frame.f_globals.get("__name__") == "subprocess":
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").startswith("torch._inductor.")
