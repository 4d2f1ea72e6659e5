"""The simulator's changes to torch, undone together."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from syncbench._capture.patches import patched


class Patches:
    def __init__(self, undo: ExitStack) -> None:
        self._undo = undo
        self.on_exit = undo.callback
        self.missing: list[str] = []
        """Names that were expected and that this release of torch lacks."""

    def set(self, owner: Any, /, **replacements: object) -> None:
        self.missing += [f"{owner.__name__}.{name}" for name in replacements if not hasattr(owner, name)]
        self.add(owner, **replacements)

    def add(self, owner: object, /, **attributes: object) -> None:
        """For names that only some builds have."""
        for name, value in attributes.items():
            self._undo.enter_context(patched(owner, name, value))

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Have `wrapper(original, *args, **kwargs)` called in place of a function or method."""
        original = getattr(owner, name, None)
        if original is None:
            self.missing.append(f"{owner.__name__}.{name}")
            return

        def replacement(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        self.add(owner, **{name: functools.wraps(original)(replacement)})
