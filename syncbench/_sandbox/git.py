"""Reading the user's repository. Nothing here writes to it: no worktree, no lock, no index refresh."""

import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from syncbench._errors import UsageError

WORKING_TREE = "."

_QUIET_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.sparseCheckout=false",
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
    root: Path

    @classmethod
    def around(cls, folder: Path) -> "Repository":
        try:
            return cls(Path(_git(folder, "rev-parse", "--show-toplevel")).resolve())
        except GitError as error:
            raise UsageError(f"{folder}: revisions need a git repository: {error}") from None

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

    def new_python_files(self) -> set[str]:
        """Those that are neither tracked nor ignored."""
        return _names(_git(self.root, "ls-files", "-z", "--others", "--exclude-standard", "--", "*.py"))

    def export(self, revision: Revision, folder: Path) -> None:
        """Make `folder` a repository of its own at that commit. For the working tree it gets no files."""
        # By hand, since what `git init` makes and which options it knows depend on its release and settings.
        own = folder / ".git"
        for name in ("objects/info", "refs"):
            (own / name).mkdir(parents=True, exist_ok=True)
        (own / "config").write_text(_SHA256_CONFIG if len(revision.commit) == 64 else _SHA1_CONFIG)
        (own / "objects/info/alternates").write_bytes(os.fsencode(self._in_git_folder("objects")) + b"\n")
        (own / "HEAD").write_text(f"{revision.commit}\n")
        if (shallow := self._in_git_folder("shallow")).exists():
            shutil.copy(shallow, own)
        # The user's repository does the work, since it has the filters (LFS) and can fetch missing blobs.
        update = () if revision.is_working_tree else ("--reset", "-u")
        _git(self.root, f"--work-tree={folder}", "read-tree", *update, revision.commit, index=own / "index")
        if not revision.is_working_tree:
            self._export_submodules(revision, folder)

    def _export_submodules(self, revision: Revision, folder: Path) -> None:
        for entry in _names(_git(self.root, "ls-tree", "-r", "-z", revision.commit)):
            details, _, path = entry.partition("\t")
            mode, _, commit = details.split()
            if mode == _SUBMODULE_MODE and (self.root / path / ".git").exists():
                try:
                    Repository(self.root / path).export(Revision(commit, commit), folder / path)
                except GitError as error:
                    raise UsageError(
                        f"{path}: cannot get this submodule at {revision.label}: {error}"
                    ) from None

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


def _git(folder: Path, *arguments: str, index: Path | None = None) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in _LOCATING_VARIABLES}
    environment["GIT_OPTIONAL_LOCKS"] = "0"
    if index:
        environment["GIT_INDEX_FILE"] = str(index)
    settings = [word for setting in _QUIET_SETTINGS for word in ("-c", setting)]
    try:
        done = subprocess.run(
            ["git", *settings, *arguments],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
    except FileNotFoundError:
        raise UsageError("git: command not found, and comparing revisions needs it") from None
    if done.returncode:
        complaint = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise GitError(f"git says: {complaint.removeprefix('fatal: ')}")
    return os.fsdecode(done.stdout).removesuffix("\n")
