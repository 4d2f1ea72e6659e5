"""Which code a run has in place of the working tree."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from syncbench._sandbox.git import Repository, Revision

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


@dataclass(frozen=True)
class Code:
    """All names are relative to the repository's root, with forward slashes."""

    repository: Repository
    revision: Revision
    edits: Mapping[str, bytes] = field(default_factory=dict)
    changed: Collection[str] = ()
    """The files in which the runs differ."""

    @cached_property
    def uncommitted(self) -> set[str]:
        """The files whose place a commit takes."""
        return self.repository.tracked_files() | self.repository.new_modules()

    @cached_property
    def files(self) -> set[str]:
        if self.revision.is_working_tree:
            return {name for name in self.uncommitted if os.path.lexists(self.repository.root / name)}
        return self.repository.files_at(self.revision)

    def borrowed_by(self, command: Sequence[str]) -> list[str]:
        """The files that the command names and the revision lacks. They come from the working tree."""
        lacking = set(self._named_by(command)) & self.uncommitted - self.files
        return sorted(name for name in lacking if os.path.isfile(self.repository.root / name))

    def _named_by(self, command: Sequence[str]) -> Iterator[str]:
        for word in {*command, *re.split(r"[\s=]|::", " ".join(command))}:
            for candidate in (word, word.replace(".", "/") + ".py"):  # a path, or a module after -m
                path = Path(os.path.realpath(candidate))
                if path.is_relative_to(self.repository.root):
                    yield path.relative_to(self.repository.root).as_posix()

    def changed_packages(self) -> dict[str, str]:
        """The installable top-level packages and modules in which the runs differ, with their files."""
        return dict(filter(None, map(self._package_of, sorted({*self.changed, *self.edits}))))

    def _package_of(self, file: str) -> tuple[str, str] | None:
        path = PurePosixPath(file)
        packages = (folder / "__init__.py" for folder in reversed(path.parents[:-1]))
        for entry in (*packages, path):
            module = entry.parent if entry.stem == "__init__" else entry
            name, home = module.stem, module.parent
            if entry.suffix == ".py" and str(entry) in self.files:
                is_project = any(str(home / each) in self.files for each in _PROJECT_FILES)
                return (name, str(entry)) if home.name in ("", "src") or is_project else None
        return None
