"""Temporary changes to other people's modules and classes."""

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
