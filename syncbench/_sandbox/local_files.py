"""What the user's checkout holds besides its commits: scripts, data, built extensions, environments."""

import os
import shutil
import stat
import sys
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from syncbench._sandbox import links
from syncbench._sandbox.git import Repository

COPIED_BYTES = 2_000_000_000
"""Untracked files are copied, smallest first, up to this total. The rest are linked."""
_SECONDS_BETWEEN_REPORTS = 2.0


@dataclass
class LocalFiles:
    """All names are relative to the root, with forward slashes."""

    root: Path
    tracked: set[str]
    new_modules: set[str]
    """Untracked Python files inside tracked packages. They are uncommitted changes, not scripts."""
    files: dict[str, os.stat_result] = field(default_factory=dict)
    empty_folders: list[str] = field(default_factory=list)
    nested_repositories: list[str] = field(default_factory=list)
    environments: list[str] = field(default_factory=list)
    linked: set[str] = field(default_factory=set)
    outward_links: dict[str, Path] = field(default_factory=dict)
    """The user's own links to data or outputs elsewhere, with where they lead."""
    room: int = 0
    """What is left of `COPIED_BYTES` for the files behind those."""

    @classmethod
    def of(cls, repository: Repository, *, leave_out: Collection[Path] = ()) -> "LocalFiles":
        tracked = repository.tracked_files()
        new_modules = {name for name in repository.new_python_files() if _joins_a_package(name, tracked)}
        local = cls(repository.root, tracked, new_modules)
        local._survey(repository.root, "", leave_out)
        local.new_modules &= local.files.keys()
        local.room = COPIED_BYTES
        for name in sorted(local.files.keys() - tracked, key=lambda name: (local.files[name].st_size, name)):
            if local.files[name].st_size > local.room:
                local.linked.add(name)
            else:
                local.room -= local.files[name].st_size
        own_links = (name for name, status in local.files.items() if stat.S_ISLNK(status.st_mode))
        local.outward_links = links.leaving(repository.root, own_links)
        return local

    def _survey(self, folder: Path, prefix: str, leave_out: Collection[Path]) -> None:
        try:
            entries = {entry.name: entry for entry in os.scandir(folder)}
        except OSError:  # then the program could not have read it either
            return
        if prefix and ("pyvenv.cfg" in entries or "conda-meta" in entries):
            self.environments.append(prefix)
            return
        if entries.pop(".git", None) and prefix:
            self.nested_repositories.append(prefix)
        entries.pop("__pycache__", None)
        if not entries:
            self.empty_folders.append(prefix)
        for entry in entries.values():
            name = f"{prefix}/{entry.name}" if prefix else entry.name
            if entry.is_dir(follow_symlinks=False):
                if Path(entry) not in leave_out:
                    self._survey(Path(entry), name, leave_out)
            elif entry.is_symlink() or (entry.is_file() and os.access(entry, os.R_OK)):
                self.files[name] = entry.stat(follow_symlinks=False)

    def copy_into(self, target: Path, *, with_changes: bool, wanted: Collection[str] = ()) -> list[str]:
        """Add to `target` what it lacks: with uncommitted changes everything, else what git does not hold.

        Files that are `wanted` come along in any case. Returns those that would not have otherwise.
        """
        own_code = set() if with_changes else self.tracked | self.new_modules
        borrowed = []
        for name in _with_progress(self.files):
            if (name not in own_code or name in wanted) and _has_room(target, name):
                self._copy(name, target)
                borrowed += [name] * (name in own_code)
        for link in _with_progress(links.detach(self.root, target, self.outward_links, self.room)):
            links.replace_by_copy(link)
        for name in self.environments:
            if _has_room(target, name):
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                (target / name).symlink_to(self.root / name, target_is_directory=True)
        # Sites are named from the nearest ".git", as they would be in the checkout.
        marks = (f"{name}/.git" for name in self.nested_repositories if (target / name).is_dir())
        for name in (*self.empty_folders, *marks):
            if _has_room(target, name):
                (target / name).mkdir(parents=True)
        return borrowed

    def _copy(self, name: str, target: Path) -> None:
        source, copy = self.root / name, target / name
        if not os.path.lexists(source):  # an editor's swap file, say, that has gone since the survey
            return
        copy.parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISLNK(self.files[name].st_mode):
            points_to = source.readlink()
            if points_to.is_absolute() and source.resolve().is_relative_to(self.root):
                points_to = target / source.resolve().relative_to(self.root)
            copy.symlink_to(points_to)
        elif name in self.linked:
            copy.symlink_to(source)
        else:
            shutil.copy2(source, copy)

    def altered_through_links(self) -> Iterator[str]:
        for name in sorted(self.linked):
            then, path = self.files[name], self.root / name
            now = path.lstat() if os.path.lexists(path) else None
            if not now or (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns):
                yield name


def _with_progress(names: Collection[str]) -> Iterator[str]:
    reported = time.monotonic()
    for done, name in enumerate(names):
        if time.monotonic() - reported >= _SECONDS_BETWEEN_REPORTS:
            print(f"syncbench: copying your files: {done:,} of {len(names):,}", file=sys.stderr, flush=True)
            reported = time.monotonic()
        yield name


def _joins_a_package(name: str, tracked: set[str]) -> bool:
    folders = PurePosixPath(name).parents[:-1]
    return any(f"{folder}/__init__.py" in tracked or f"{folder}.py" in tracked for folder in folders)


def _has_room(target: Path, name: str) -> bool:
    """Whether a file can go there without replacing one of the commit's, or passing through a link."""
    folders = (target / folder for folder in PurePosixPath(name).parents[:-1])
    return not (os.path.lexists(target / name) or any(f.is_symlink() or f.is_file() for f in folders))
