"""Hearing a warning every time that it is issued, whatever the program's filters say.

The interpreter reads `warnings.filters` anew for each warning. While the tap is on, that attribute
is a property: the interpreter gets our filter followed by the program's, and the program gets its
own list, which is never changed.
"""

import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType, ModuleType
from typing import Any

from syncbench._hooks.dynamo import unseen_by_dynamo
from syncbench._hooks.patches import patched
from syncbench._python import is_reading_attribute

_internals: Any = warnings
unseen_by_dynamo(warnings.WarningMessage.__init__)  # the interpreter makes one for each warning


class WarningTap:
    """Takes the UserWarnings that start with `text` from the program, and calls `heard` with their frame."""

    def __init__(self, text: str, heard: Callable[[FrameType], None]) -> None:
        self._text = text
        self._heard = heard
        self._filter = ("always", re.compile(re.escape(text)), UserWarning, None, 0)
        # One list for good: the interpreter walks it without holding a reference of its own.
        self._with_ours: list[Any] = []
        self._thread = threading.local()
        self._registries: dict[str, dict[Any, Any]] = {}

    @contextmanager
    def installed(self) -> Iterator[None]:
        show_others = _internals._showwarnmsg

        @unseen_by_dynamo
        def show(warning: warnings.WarningMessage) -> None:
            if not self._is_passing_on() and str(warning.message).startswith(self._text):
                self._heard(sys._getframe(1))
            else:
                show_others(warning)

        plain: type[ModuleType] = type(warnings)
        warnings.__class__ = type("module", (plain,), {"filters": property(self._get, self._set)})
        _internals._filters_mutated()  # forget the lines at which the warning was "already shown"
        try:
            with patched(warnings, "_showwarnmsg", show):
                yield
        finally:
            warnings.__class__ = plain

    def pass_on(self, frame: FrameType) -> None:
        """Issue the warning again, under the program's own filters."""
        file, module = frame.f_code.co_filename, frame.f_globals.get("__name__", "<string>")
        # The module's own registry would mark the line as shown, and hide the next warning from us.
        registry = self._registries.setdefault(file, {})
        self._thread.is_passing_on = True
        try:
            warnings.warn_explicit(self._text, UserWarning, file, frame.f_lineno, module, registry)
        finally:
            self._thread.is_passing_on = False

    def _is_passing_on(self) -> bool:
        return getattr(self._thread, "is_passing_on", False)

    @unseen_by_dynamo
    def _get(self, module: ModuleType) -> Any:
        programs = vars(module)["filters"]
        # Python code that says `warnings.filters`. A warning arises in the middle of some call.
        reader = sys._getframe().f_back
        if self._is_passing_on() or (reader and is_reading_attribute(reader)):
            return programs
        self._with_ours[:] = [self._filter, *programs]
        return self._with_ours

    @unseen_by_dynamo
    def _set(self, module: ModuleType, filters: Any) -> None:
        vars(module)["filters"] = filters[1:] if filters is self._with_ours else filters
