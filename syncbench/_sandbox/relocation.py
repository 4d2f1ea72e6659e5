"""Absolute paths into the checkout, where they stand in a command or a variable."""

import os
import re
from pathlib import Path


def is_environment(folder: Path) -> bool:
    """A virtual environment belongs to no revision, and cannot be moved."""
    return any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def relocated(text: str, checkout: Path, to: str) -> str:
    """`text`, with absolute paths into the checkout leading to `to`."""

    def replacement(found: re.Match[str]) -> str:
        inner = Path(found["inner"].lstrip("/"))
        stays = any(is_environment(checkout / folder) for folder in (inner, *inner.parents)[:-1])
        return found[0] if stays else to

    names = "|".join(map(re.escape, sorted(_names_of(checkout), key=len, reverse=True)))
    ends = r"""(?=$|[/\\:;,"']|\s+(?:[-&|]|$))"""
    return re.sub(rf"""(?<![\w./-])(?:{names}){ends}(?=(?P<inner>[^\s:;,"']*))""", replacement, text)


def _names_of(checkout: Path) -> set[str]:
    """Its real path, and the one by which the user's shell reached it."""
    reached = Path(os.environ.get("PWD", ""))
    aliases = (path for path in (reached, *reached.parents) if path.is_absolute())
    return {str(checkout), *(str(path) for path in aliases if path.resolve() == checkout)}
