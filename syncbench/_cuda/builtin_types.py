"""Patching types that are written in C."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def patched_builtin(owner: type, name: str, replacement: object) -> Iterator[None]:
    """Replace a method of a type written in C, which refuses `setattr`."""
    (methods,) = gc.get_referents(vars(owner))

    def put(method: object) -> None:
        methods[name] = method
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))

    original = methods[name]
    put(replacement)
    try:
        yield
    finally:
        put(original)
