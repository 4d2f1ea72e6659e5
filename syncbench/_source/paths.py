"""Names for source files that stay the same on another machine, and say whose code a file is."""

import functools
import glob
import os
import sysconfig
from pathlib import Path

_INSTALL_FOLDERS = ("site-packages", "dist-packages")
_STANDARD_LIBRARY = Path(os.__file__).resolve().parent
_SCRIPTS = Path(sysconfig.get_path("scripts")).resolve()


def portable_name(path: Path, package: str | None, working_directory: Path) -> str:
    """Name a file from its package down, else from its git root, else from the working directory.

    `package` is the `__package__` of the file's module. It alone knows of namespace packages.
    """
    if package and path.parent.name == package.rpartition(".")[2]:
        return "/".join((*package.split("."), path.name))
    root = _install_root(path) or _package_root(path) or git_root(path.parent)
    if root:
        return path.relative_to(root).as_posix()
    home = Path(os.path.realpath(os.path.expanduser("~")))
    if path.is_relative_to(home) and not working_directory.is_relative_to(home):
        return f"~/{path.relative_to(home).as_posix()}"  # a relative path would spell the home folder
    if path.anchor != working_directory.anchor:  # another drive, on Windows
        return path.name
    return Path(os.path.relpath(path, working_directory)).as_posix()


def repository_path(path: Path) -> str | None:
    root = None if is_installed(path) else git_root(path.parent)
    return path.relative_to(root).as_posix() if root else None


def is_installed(path: Path) -> bool:
    """Whether the file came with Python or with a package, as opposed to being the user's own."""
    return _install_root(path) is not None


@functools.lru_cache(maxsize=1024)
def git_root(folder: Path) -> Path | None:
    return next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)


def _install_root(path: Path) -> Path | None:
    for parent in path.parents:
        if parent.name in _INSTALL_FOLDERS or parent in (_STANDARD_LIBRARY, _SCRIPTS):
            return parent
    # `pip install --target` uses a folder of any name, but leaves this mark in it.
    root = _package_root(path) or path.parent
    name = path.relative_to(root).parts[0].removesuffix(".py")
    return root if glob.glob(f"{glob.escape(name)}-*.dist-info", root_dir=root) else None


def _package_root(path: Path) -> Path | None:
    """The folder that holds the outermost package around the file."""
    root = None
    for parent in path.parents:
        # A repository's folder is no package even with an __init__.py: each clone has its own name.
        if not (parent / "__init__.py").exists() or (parent / ".git").exists():
            break
        root = parent.parent
    return root
