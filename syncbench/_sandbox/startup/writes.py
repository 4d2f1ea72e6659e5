"""Keeping one side's writes inside its copy, though the copy has links to the user's files.

Just before a write would pass through a link, the link gives way to something of the side's own: a copy
of the file, or a folder of links. A write that names the user's files outright is refused.
Any Python 3.8+ may run this, in every process of the program.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOST_LINKS = 20_000
"""A linked folder is rebuilt level by level, until it has this many entries."""

_MOST_HOPS = 40
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_ON_ENTRIES = {
    # An audit event, with the positions of each path whose entry it changes and of that path's `dir_fd`.
    "os.mkdir": ((0, 2),),
    "os.remove": ((0, 1),),
    "os.rmdir": ((0, 1),),
    "os.rename": ((0, 2), (1, 3)),
    "os.link": ((1, 3),),
    "os.symlink": ((1, 2),),
}
_ON_CONTENTS = ("os.truncate", "os.chmod", "os.chown", "os.utime", "shutil.rmtree")
EVENTS = ("open", *_ON_ENTRIES, *_ON_CONTENTS)
_NATIVE_WRITERS = {
    # They open files in C++ or Rust, unseen by audit hooks. Each takes the path as its second argument.
    "torch.serialization": (("save", "f"),),
    "torch.jit._script": (("ScriptModule.save", "f"), ("RecursiveScriptModule.save", "f")),
    "safetensors": (("serialize_file", "filename"),),
}


def is_inside(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(os.path.join(folder, ""))


def is_protected(path: str, protected: list[str], writable: list[str]) -> bool:
    holders = [folder for folder in (*writable, *protected) if is_inside(path, folder)]
    return bool(holders) and max(holders, key=len) not in writable


def own_path(path: str, mirror: str, *, follow: bool = True, keep: bool = True) -> str:
    """The real path that a write to `path` reaches, once the links out of `mirror` have given way.

    Without `follow` the write is to the last entry itself, and without `keep` it replaces the content.
    """
    parts = deque(os.path.join(os.getcwd(), path).split(os.sep))
    reached, hops = os.sep, 0
    while parts:
        part = parts.popleft()
        entry = os.path.normpath(os.path.join(reached, part))
        if not os.path.islink(entry) or not (parts or follow) or (hops := hops + 1) > _MOST_HOPS:
            reached = entry
            continue
        target = os.path.join(reached, os.readlink(entry))
        if is_inside(reached, mirror) and not is_inside(os.path.normpath(target), mirror):
            with _locked(mirror):
                _replace_link(entry, keep=keep or bool(parts))
            if not os.path.islink(entry):
                reached = entry
                continue
        parts.extendleft(reversed(target.split(os.sep)))
        reached = os.sep
    return reached


def rebuild_with_links(source: str, folder: str) -> list[str]:
    """Make `folder` look like `source`, and return the links. Deep in a data set they stand for folders."""
    os.mkdir(folder)
    waiting, links = deque([(source, folder)]), []
    room = MOST_LINKS
    while waiting:
        real, own = waiting.popleft()
        entries = []
        with contextlib.suppress(OSError):  # then the program could not have listed it either
            entries = list(os.scandir(real))
        room -= len(entries)
        if room < 0 and own != folder:
            os.rmdir(own)
            os.symlink(real, own)
            continue
        for entry in entries:
            place = os.path.join(own, entry.name)
            if entry.is_dir(follow_symlinks=False) and room > 0 and not is_inside(folder, entry.path):
                os.mkdir(place)
                waiting.append((entry.path, place))
            elif entry.is_symlink() and is_inside(os.path.realpath(entry.path), source):  # such as "latest"
                os.symlink(os.path.relpath(os.path.realpath(entry.path), real), place)
            else:
                os.symlink(entry.path, place)
                links.append(place)
    return links


def _replace_link(link: str, *, keep: bool) -> None:
    import shutil  # few processes get here, and it takes a while to load

    if not os.path.islink(link):  # another rank was first
        return
    source, draft = os.path.realpath(link), os.path.join(os.path.dirname(link), f".syncbench-{os.getpid()}")
    if os.path.isdir(source):
        rebuild_with_links(source, draft)
        os.unlink(link)
    elif os.path.isfile(source) and keep:
        if os.path.getsize(source) > shutil.disk_usage(os.path.dirname(link)).free:
            raise OSError(errno.ENOSPC, "syncbench has no room in TMPDIR for a copy to write to", source)
        shutil.copy2(source, draft)
    elif os.path.isfile(source):
        open(draft, "wb").close()
    else:
        if not os.path.exists(source):  # anything else is a device or a pipe
            os.unlink(link)
        return
    os.rename(draft, link)


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network file systems cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


class Guard:
    def __init__(
        self,
        mirror: str,
        protected: list[str],
        writable: list[str],
        saved_earlier: dict[str, int],
        log: Callable[[str, str], None],
    ) -> None:
        self._mirror = mirror
        self._protected = protected
        """The checkout, and what its links lead to."""
        self._writable = writable
        """Caches, environments and temporary folders that lie inside those."""
        self._saved_earlier = saved_earlier
        """The tensor files that earlier runs left outside the copy, with their times."""
        self._log = log
        self._busy = threading.local()

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            if arguments[2] & _WRITING:
                self._clear(arguments[0], keep=not arguments[2] & os.O_TRUNC)
            elif self._saved_earlier and not isinstance(arguments[0], int):
                self._note_read(os.path.realpath(os.fsdecode(arguments[0])))
        elif event in _ON_ENTRIES:
            for path, folder in _ON_ENTRIES[event]:
                is_idle = event == "os.mkdir" and os.path.isdir(arguments[path])
                if arguments[folder] in (-1, None) and not is_idle:
                    self._clear(arguments[path], follow=False)
        elif event in _ON_CONTENTS:
            self._clear(arguments[0])

    def _note_read(self, path: str) -> None:
        with contextlib.suppress(OSError):
            if path in self._saved_earlier and os.stat(path).st_mtime_ns == self._saved_earlier[path]:
                self._log("resumed", path)

    def _clear(self, path: object, *, follow: bool = True, keep: bool = True) -> str | None:
        """Make way for a write, and say where it will land. Raises if that is among the user's files."""
        if not isinstance(path, (str, bytes, os.PathLike)) or getattr(self._busy, "is_set", False):
            return None
        name = os.fsdecode(path)
        if name.startswith(("/dev/std", "/dev/fd/", "/proc/")):  # already open
            return None
        self._busy.is_set = True
        try:
            is_bytecode = "__pycache__" in name  # Python does without, so no folder is rebuilt for it
            real = (
                os.path.realpath(name)
                if is_bytecode
                else own_path(name, self._mirror, follow=follow, keep=keep)
            )
            if not is_protected(real, self._protected, self._writable):
                return real
            if not is_bytecode:
                self._log("refused", real)
        finally:
            self._busy.is_set = False
        raise PermissionError(errno.EACCES, "syncbench lets neither side change your files", name)

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name not in _NATIVE_WRITERS:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_guard(module: ModuleType) -> None:
                load(module)
                for writer, parameter in _NATIVE_WRITERS.get(module.__name__, ()):
                    self._guard(module, writer, parameter)

            spec.loader.exec_module = load_and_guard  # type: ignore[method-assign]
        return spec

    def _guard(self, module: ModuleType, writer: str, parameter: str) -> None:
        owner_name, _, name = writer.rpartition(".")
        owner = getattr(module, owner_name, None) if owner_name else module
        write = getattr(owner, name, None)
        if write is None:
            return

        @functools.wraps(write)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            real = self._clear(args[1] if len(args) > 1 else kwargs.get(parameter), keep=False)
            if real and not is_inside(real, self._mirror):
                self._log("saved", real)
            return write(*args, **kwargs)

        setattr(owner, name, guarded)
