"""Python runs this at start-up in every process of a profiled program, since its folder is on PYTHONPATH.

It waits for `import torch`, so a process that never imports torch pays nothing. Any Python 3 may run it.
"""

from __future__ import annotations

import gc
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

_HERE = os.path.dirname(os.path.abspath(__file__))
_FOLDER_ABOVE_SYNCBENCH = os.path.dirname(os.path.dirname(os.path.dirname(_HERE)))
_STARTING_PID = os.getpid()


class _Finder:
    """Lends syncbench to the program, whose environment may lack it, and notices when torch has loaded."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name == "syncbench":
            return PathFinder.find_spec(name, [_FOLDER_ABOVE_SYNCBENCH])
        if name != "torch":
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_start(module: ModuleType) -> None:
                # These imports make very many objects that stay. Searching them for garbage is slow.
                was_collecting = gc.isenabled()
                gc.disable()
                try:
                    load(module)
                    _start_recording()
                finally:
                    if not gc.get_freeze_count():  # this moves them to the oldest generation, unsearched
                        gc.freeze()
                        gc.unfreeze()
                    if was_collecting:
                        gc.enable()

            spec.loader.exec_module = load_and_start  # type: ignore[method-assign]
        return spec


def _start_recording() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"syncbench: {sys.executable}: only a program on Python 3.11 or newer can be profiled")
    from syncbench._capture import process

    process.start(is_fork=os.getpid() != _STARTING_PID)


def _run_the_programs_own_sitecustomize() -> None:
    spec = PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
_finder = _Finder()
sys.meta_path.insert(0, _finder)  # before the program's own start-up code, which may import torch
try:
    _run_the_programs_own_sitecustomize()
finally:
    sys.meta_path.remove(_finder)
    sys.meta_path.insert(0, _finder)  # and still ahead of any finder that it added
