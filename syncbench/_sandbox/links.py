"""The checkout's links to places outside it, such as an output folder on a larger disk."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from syncbench._sandbox.startup.writes import rebuild_with_links

_MOST_DETACHED = 100
"""A checkout with more links than this holds a data set that is made of them."""
_CACHE_VARIABLES = ("_HOME", "_CACHE", "_CACHE_DIR", "_CACHE_PATH")


def leaving(root: Path, links: Iterable[str]) -> dict[str, Path]:
    """Those of `links` that lead out of `root`, with where to. Links to folders come first."""
    targets = {name: Path(os.path.realpath(root / name)) for name in sorted(links)}
    outward = [
        (name, target)
        for name, target in targets.items()
        if not (target.is_relative_to(root) or root.is_relative_to(target))
        and (os.path.isdir(target) or os.path.isfile(target))
        and not any(os.path.exists(target / mark) for mark in ("pyvenv.cfg", "conda-meta"))
    ]
    return dict(sorted(outward, key=lambda link: not link[1].is_dir())[:_MOST_DETACHED])


def detach(root: Path, copy: Path, outward: dict[str, Path], room: int) -> list[str]:
    """Give the side folders of its own for linked ones. Returns the links to files that fit into `room`."""
    files: list[str] = []
    for name, target in outward.items():
        link = copy / name
        is_the_same_link = link.is_symlink() and os.path.realpath(
            (root / name).parent / link.readlink()
        ) == str(target)
        if not is_the_same_link or link.parent.resolve() != link.parent:  # the revision has something else
            continue
        if target.is_dir():
            link.unlink()
            files += rebuild_with_links(str(target), str(link))
        else:
            files.append(str(link))
    readable = (file for file in files if os.path.isfile(file) and os.access(file, os.R_OK))
    by_size = sorted((os.path.getsize(file), file) for file in readable)
    return [file for size, file in by_size if (room := room - size) >= 0]


def replace_by_copy(link: str) -> None:
    source = os.path.realpath(link)
    os.unlink(link)
    with suppress(FileNotFoundError):  # a job that is still running has removed it
        shutil.copy2(source, link)


def caches(root: Path) -> set[Path]:
    """Folders that libraries write to by themselves. They stay shared, even behind a link."""
    named = (value for name, value in os.environ.items() if name.endswith(_CACHE_VARIABLES))
    folders = {Path(folder).resolve() for folder in named if os.path.isabs(folder)}
    outside = {folder for folder in folders if not folder.is_relative_to(root)}  # the rest move with the copy
    return outside | {
        Path(folder).resolve() for folder in (os.path.expanduser("~/.cache"), tempfile.gettempdir())
    }
