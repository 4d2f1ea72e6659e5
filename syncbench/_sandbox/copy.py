"""A copy of the checkout, for a run that cannot have a layer over the checkout itself."""

import os
import shutil
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from syncbench._errors import UsageError
from syncbench._sandbox.allow_list import AllowList
from syncbench._sandbox.git import Repository
from syncbench._sandbox.relocation import is_environment

COPIED_BYTES = 100_000_000
"""Untracked files are copied, smallest first, up to this total. The rest are linked."""
MOST_ENTRIES = 20_000
"""An untracked folder that would take the copy past this holds a data set, and is linked whole."""


class Copy:
    """Stands at the checkout's path below `mirror`, among links to its neighbours, so `../data` still works.

    The checkout is surveyed once. `fill` is then called for each run, and the caller removes `mirror` after.
    All names are relative to the checkout, with forward slashes.
    """

    def __init__(self, checkout: Path, mirror: Path, tracked: set[str], allowed: AllowList) -> None:
        self.mirror = mirror
        self.root = mirror.joinpath(*checkout.parts[1:])
        self._checkout = checkout
        self._sizes: dict[str, int] = {}
        self._folders: list[str] = []
        self._repositories: list[str] = []
        self._linked: set[str] = set()
        self._survey(tracked, {*allowed.named, *allowed.caches})
        room = COPIED_BYTES
        for name in sorted(self._sizes.keys() - tracked, key=lambda name: (self._sizes[name], name)):
            if (room := room - self._sizes[name]) < 0:
                self._linked.add(name)

    def _survey(self, tracked: set[str], shared: set[Path]) -> None:
        here = PurePosixPath(Path.cwd().resolve().relative_to(self._checkout), "any")
        needed = {str(folder) for name in (*tracked, str(here)) for folder in PurePosixPath(name).parents}
        waiting, room = deque(["."]), MOST_ENTRIES
        while waiting:
            folder, entries = waiting.popleft(), []
            with suppress(OSError):  # then the program could not have read it either
                entries = list(os.scandir(self._checkout / folder))
            if folder not in needed:
                if len(entries) > room or is_environment(self._checkout / folder):
                    self._linked.add(folder)
                    continue
                room -= len(entries)
            if not entries:
                self._folders.append(folder)
            for entry in entries:
                name = str(PurePosixPath(folder, entry.name))
                if entry.name == ".git":
                    self._repositories.append(folder)
                elif Path(entry) in shared:
                    self._linked.add(name)
                elif entry.is_dir(follow_symlinks=False):
                    if entry.name != "__pycache__" and Path(entry) != self.mirror.parent:
                        waiting.append(name)
                elif entry.is_symlink() or (entry.is_file() and os.access(entry, os.R_OK)):
                    self._sizes[name] = entry.stat(follow_symlinks=False).st_size

    def fill(self, leave_out: Collection[str]) -> None:
        """Add what the checkout has and `root` lacks."""
        self.root.mkdir(parents=True, exist_ok=True)
        for name in (*self._sizes, *self._linked):
            if name not in leave_out and self._has_room(name):
                self._add(name)
        for name in filter(self._has_room, self._folders):
            (self.root / name).mkdir(parents=True)
        for folder in self._repositories:
            if self._has_room(f"{folder}/.git"):
                self._add_repository(folder)
        for real, mirrored in zip(self._checkout.parents, self.root.parents, strict=False):
            with suppress(OSError):
                for name in set(os.listdir(real)) - set(os.listdir(mirrored)):
                    (mirrored / name).symlink_to(real / name)

    def _add(self, name: str) -> None:
        source, copy = self._checkout / name, self.root / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # an editor's swap file, say, that has gone since the survey
            if source.is_symlink():
                points_to = source.readlink()
                if points_to.is_absolute() and source.resolve().is_relative_to(self._checkout):
                    points_to = self.root / source.resolve().relative_to(self._checkout)
                copy.symlink_to(points_to)
            elif name in self._linked:
                copy.symlink_to(source)
            else:
                shutil.copy2(source, copy)

    def _add_repository(self, folder: str) -> None:
        """Programs log its commit, and sites are named from the nearest one."""
        (self.root / folder / ".git").mkdir(parents=True)
        repository = Repository(self._checkout / folder)
        with suppress(UsageError):  # it has no commit yet, or git would not read it for the program either
            repository.export(replace(repository.resolve("HEAD"), is_working_tree=True), self.root / folder)

    def _has_room(self, name: str) -> bool:
        """Whether a file can go there without replacing one of the commit's, or passing through a link."""
        folders = (self.root / folder for folder in PurePosixPath(name).parents[:-1])
        return not (os.path.lexists(self.root / name) or any(f.is_symlink() or f.is_file() for f in folders))
