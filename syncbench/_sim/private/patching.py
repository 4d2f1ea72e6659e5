"""The simulator's changes to torch, undone together."""

import functools
import importlib.util
import sys
from collections.abc import Callable
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from syncbench._hooks.patches import patched, patched_builtin


class Patches:
    def __init__(self, undo: ExitStack) -> None:
        self._undo = undo
        self.on_exit = undo.callback
        self.enter = undo.enter_context
        self.missing: list[str] = []
        """Names that were expected and that this release of torch lacks."""

    def set(self, owner: Any, /, **replacements: object) -> None:
        self.missing += [f"{owner.__name__}.{name}" for name in replacements if not hasattr(owner, name)]
        self.add(owner, **replacements)

    def add(self, owner: object, /, **attributes: object) -> None:
        """For names that only some builds have."""
        for name, value in attributes.items():
            self._undo.enter_context(patched(owner, name, value))

    def set_builtin(self, owner: type, name: str, replacement: object) -> None:
        self._undo.enter_context(patched_builtin(owner, name, replacement))

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Have `wrapper(original, *args, **kwargs)` called in place of a function or method."""
        original = getattr(owner, name, None)
        if original is None:
            self.missing.append(f"{owner.__name__}.{name}")
            return

        def replacement(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        self.add(owner, **{name: functools.wraps(original)(replacement)})

    def wrap_once_imported(self, module_name: str, path: str, wrapper: Callable[..., Any]) -> None:
        """Like `wrap`, for a module that is slow to import or may not be installed."""

        def wrap(module: ModuleType) -> None:
            *owners, name = path.split(".")
            self.wrap(functools.reduce(getattr, owners, module), name, wrapper)

        if module := sys.modules.get(module_name):
            wrap(module)
        else:
            watcher = _ImportWatcher(module_name, wrap)
            sys.meta_path.insert(0, watcher)
            self.on_exit(watcher.stop)


class _ImportWatcher:
    def __init__(self, name: str, on_import: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._on_import = on_import
        self._is_searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_tell(module: ModuleType) -> None:
                vars(loader).pop("exec_module", None)  # another watcher of this module may have done so
                execute(module)
                if self in sys.meta_path:
                    self._on_import(module)

            loader.exec_module = execute_and_tell
        return spec

    def stop(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
