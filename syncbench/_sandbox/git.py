"""Reading the user's repository. Nothing here writes to it: no worktree, no lock, no index refresh."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from syncbench._errors import UsageError

WORKING_TREE = "."

_QUIET_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "submodule.recurse=false",
)
_SHA1_CONFIG = "[core]\nrepositoryformatversion = 0\n"
_SHA256_CONFIG = "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"
_SUBMODULE_MODE = "160000"
# A git hook has these set, and they would point our own commands at the user's repository.
_LOCATING_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


class GitError(UsageError):
    pass


@dataclass(frozen=True)
class Revision:
    commit: str
    short_commit: str
    is_working_tree: bool = False
    is_edited: bool = False

    @property
    def label(self) -> str:
        return f"{self.short_commit} + uncommitted changes" if self.is_edited else self.short_commit

    def edited(self) -> "Revision":
        return replace(self, is_edited=True)


@dataclass(frozen=True)
class Repository:
    """The user's git checkout. It keeps no state: each method asks git anew."""

    root: Path

    @classmethod
    def around(cls, folder: Path) -> "Repository":
        try:
            return cls(Path(_git(folder, "rev-parse", "--show-toplevel")).resolve())
        except GitError as error:
            raise UsageError(f"{folder}: revisions need a git repository: {error}") from None

    @classmethod
    def around_if_any(cls, folder: Path) -> "Repository | None":
        try:
            return cls.around(folder)
        except UsageError:
            return None

    def resolve(self, name: str) -> Revision:
        """`name` is anything that git knows, "." for the working tree, or "A...[B]" for a merge base."""
        if name == WORKING_TREE:
            head = self.resolve("HEAD")
            working_tree = replace(head, is_working_tree=True)
            return working_tree.edited() if self.changed_files(head, working_tree) else working_tree
        if "..." in name:
            tips = [self._commit(tip or "HEAD") for tip in name.split("...", 1)]
            try:
                commit = _git(self.root, "merge-base", *tips)
            except GitError:
                raise UsageError(
                    f"{name}: there is no merge base; a shallow clone needs `git fetch --unshallow`"
                ) from None
        else:
            commit = self._commit(name)
        return Revision(commit, _git(self.root, "rev-parse", "--short", commit))

    def changed_files(self, one: Revision, other: Revision) -> set[str]:
        """The tracked files that differ. A submodule counts as one file."""
        commits = [side.commit for side in (one, other) if not side.is_working_tree]
        if not commits:
            return set()
        with tempfile.TemporaryDirectory(prefix="syncbench-") as folder:
            index = Path(folder, "index")  # `git diff` rewrites the index that it reads
            if (own := self._in_git_folder("index")).exists():
                shutil.copy2(own, index)
            options = ("--name-only", "--no-renames", "--ignore-submodules=untracked", "-z")
            return _names(_git(self.root, "diff", *options, *commits, "--", index=index))

    def tracked_files(self) -> set[str]:
        return _names(_git(self.root, "ls-files", "-z", "--recurse-submodules"))

    def new_modules(self) -> set[str]:
        """Untracked Python files inside tracked packages. They are uncommitted changes, not scripts."""
        tracked = self.tracked_files()
        new = _names(_git(self.root, "ls-files", "-z", "--others", "--exclude-standard", "--", "*.py"))
        return {
            name
            for name in new
            for folder in PurePosixPath(name).parents[:-1]
            if f"{folder}/__init__.py" in tracked or f"{folder}.py" in tracked
        }

    def files_at(self, revision: Revision) -> set[str]:
        """Those that the commit holds, in its submodules too."""
        names = _names(_git(self.root, "ls-tree", "-r", "-z", "--name-only", revision.commit))
        for path, submodule, commit in self._submodules(revision):
            names |= {f"{path}/{name}" for name in submodule.files_at(commit)}
        return names

    def text(self, revision: Revision, name: str) -> str:
        """A file at that revision. Empty if it is no file there."""
        try:
            if revision.is_working_tree:
                return (self.root / name).read_text("utf-8", errors="replace")
            return _git(self.root, "cat-file", "blob", f"{revision.commit}:{name}")
        except (OSError, GitError):
            return ""

    def reset_commands(self, revision: Revision) -> Iterator[list[str]]:
        """They discard every uncommitted change, so they are only for the inside of a write layer."""
        yield _command("-C", str(self.root), "reset", "--quiet", "--hard", revision.commit)
        for _, submodule, commit in self._submodules(revision):
            yield from submodule.reset_commands(commit)

    def export(self, revision: Revision, folder: Path) -> None:
        """Make `folder` a repository of its own at that commit. For the working tree it gets no files."""
        # By hand, since what `git init` makes and which options it knows depend on its release and settings.
        own = folder / ".git"
        for name in ("objects/info", "refs"):
            (own / name).mkdir(parents=True, exist_ok=True)
        (own / "config").write_text(_SHA256_CONFIG if len(revision.commit) == 64 else _SHA1_CONFIG)
        (own / "objects/info/alternates").write_bytes(os.fsencode(self._in_git_folder("objects")) + b"\n")
        self._export_names(revision, own)
        if (shallow := self._in_git_folder("shallow")).exists():
            shutil.copy(shallow, own)
        # The user's repository does the work, since it has the filters (LFS) and can fetch missing blobs.
        update = () if revision.is_working_tree else ("--reset", "-u")
        whole = ("-c", "core.sparseCheckout=false", f"--work-tree={folder}")
        _git(self.root, *whole, "read-tree", *update, revision.commit, index=own / "index")
        for path, submodule, commit in () if revision.is_working_tree else self._submodules(revision):
            submodule.export(commit, folder / path)

    def _export_names(self, revision: Revision, own: Path) -> None:
        """Branches, tags and remotes, which programs log."""
        refs = _git(self.root, "for-each-ref", "--format=%(objectname) %(refname)")
        (own / "packed-refs").write_bytes(os.fsencode(refs and f"{refs}\n"))
        head = _git(self.root, "rev-parse", "--symbolic-full-name", "HEAD")
        (own / "HEAD").write_bytes(os.fsencode(f"ref: {head}\n"))
        (own / head).parent.mkdir(parents=True, exist_ok=True)
        (own / head).write_text(f"{revision.commit}\n")  # if detached, that is HEAD itself
        with suppress(GitError):  # it has no remote
            for entry in _names(_git(self.root, "config", "-z", "--get-regexp", r"^(remote|branch)\.")):
                key, _, value = entry.partition("\n")
                _git(self.root, "config", "--file", str(own / "config"), "--add", key, value)

    def _submodules(self, revision: Revision) -> Iterator[tuple[str, "Repository", Revision]]:
        """Those that the user has checked out."""
        for entry in sorted(_names(_git(self.root, "ls-tree", "-r", "-z", revision.commit))):
            details, _, path = entry.partition("\t")
            mode, _, commit = details.split()
            if mode == _SUBMODULE_MODE and (self.root / path / ".git").exists():
                submodule = Repository(self.root / path)
                try:
                    _git(submodule.root, "cat-file", "-t", commit)
                except GitError as error:
                    cause = f"cannot get this submodule at {revision.label}"
                    raise UsageError(f"{path}: {cause}: {error}") from None
                yield path, submodule, Revision(commit, commit)

    def _commit(self, name: str) -> str:
        if name.startswith("-"):  # git would take it for an option
            raise UsageError(f"{name}: unknown revision")
        try:
            # In two steps, because a name such as ":/fix" would take the suffix for part of its pattern.
            found = _git(self.root, "rev-parse", "--verify", "--quiet", name)
            commit = _git(self.root, "rev-parse", "--verify", "--quiet", f"{found}^{{commit}}")
        except GitError:
            commit = ""
        if commit.isalnum():  # "^main" passes for a revision, but it excludes one
            return commit
        if os.path.exists(name):
            raise UsageError(f"{name}: unknown revision; to compare files, leave out the command")
        raise UsageError(f"{name}: unknown revision")

    def _in_git_folder(self, name: str) -> Path:
        return self.root / _git(self.root, "rev-parse", "--git-path", name)


def _names(listing: str) -> set[str]:
    return set(listing.split("\0")) - {""}


def environment() -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name not in _LOCATING_VARIABLES}
    return variables | {"GIT_OPTIONAL_LOCKS": "0"}


def complaint(stderr: bytes) -> str:
    first_line = stderr.decode(errors="replace").strip().partition("\n")[0]
    return f"git says: {first_line.removeprefix('fatal: ')}"


def _command(*arguments: str) -> list[str]:
    return ["git", *(word for setting in _QUIET_SETTINGS for word in ("-c", setting)), *arguments]


def _git(folder: Path, *arguments: str, index: Path | None = None) -> str:
    try:
        done = subprocess.run(
            _command(*arguments),
            cwd=folder,
            env=environment() | ({"GIT_INDEX_FILE": str(index)} if index else {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
    except FileNotFoundError:
        raise GitError("git: command not found, and comparing revisions needs it") from None
    if done.returncode:
        raise GitError(complaint(done.stderr))
    return os.fsdecode(done.stdout).removesuffix("\n")
