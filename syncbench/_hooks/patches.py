"""Temporary changes to other people's modules and classes."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager

_INHERITED = object()


@contextmanager
def patched(owner: object, name: str, replacement: object) -> Iterator[None]:
    """Set an attribute. Afterwards the owner has its own again, or inherits it as it did before."""
    original = vars(owner).get(name, _INHERITED)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        if original is _INHERITED:
            delattr(owner, name)
        else:
            setattr(owner, name, original)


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
