"""Keeping the user's files from a run under `--shapes-only`, whose results are worth nothing.

The program's processes note each file that they are about to change, and set an older one aside.
When they have ended, however they did, `put_back` undoes that and removes checkpoints with no values.
"""

import contextlib
import hashlib
import json
import os
import shutil
import stat
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

NO_VALUES = "syncbench_shapes_only_no_values"
"""Stands near the start or the end of each checkpoint that holds invented values."""

_SEARCHED_BYTES = 1 << 20
_ARRAY_SUFFIXES = (".npy", ".npz", ".onnx", ".gguf", ".msgpack", ".pkl", ".pickle", ".joblib")
_SIGNS_OF_A_CHECKPOINT = ("config.json", "trainer_state.json", ".metadata", "random_states_0.pkl")
_NOT_FILES = ("/dev/", "/proc/", "/sys/")
_MOST_NAMED = 3


@dataclass
class _Entry:
    path: str
    is_users: bool = False
    is_folder: bool = False
    has_no_values: bool = False
    """Known from how it was written. Other files are searched for `NO_VALUES`."""


class KeptFiles:
    """`folder` is the run's scratch folder, which `files_kept` has prepared."""

    def __init__(self, folder: Path) -> None:
        self._ledger = folder / "files"
        self._kept = Path(os.fsdecode((self._ledger / "kept").read_bytes()))
        self._own_folders = (f"{folder.resolve()}{os.sep}", f"{self._kept.resolve()}{os.sep}")
        self._started_ns = (self._ledger / "kept").stat().st_mtime_ns
        self._thread = threading.local()
        self.arrays_are_invented = False
        """Invented values have left torch, as NumPy arrays that nothing can mark."""

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """A hook for `sys.addaudithook`. If a file cannot be kept, the error stops the change."""
        if event not in {"open", "os.remove", "os.rename", "os.mkdir", "shutil.rmtree"}:
            return
        if isinstance(arguments[0], int) or getattr(self._thread, "is_busy", False):
            return
        self._thread.is_busy = True
        try:
            path = os.fsdecode(arguments[0])
            if event == "open":
                if arguments[2] & (os.O_TRUNC | os.O_EXCL):
                    is_array = self.arrays_are_invented and path.endswith(_ARRAY_SUFFIXES)
                    self.before_writing(path, has_no_values=is_array, truncates=not arguments[2] & os.O_EXCL)
            elif event == "os.mkdir":
                if not os.path.lexists(path):
                    self._note(_Entry(_located(path), is_folder=True))
            elif arguments[-1] in (-1, None) or os.path.isabs(path):  # else rmtree's, which was seen whole
                self._before_moving(path, os.fsdecode(arguments[1]) if event == "os.rename" else None)
        finally:
            self._thread.is_busy = False

    def path_for_saving(self, path: str) -> str:
        """A checkpoint goes to a stand-in where a file of the user's is in its way."""
        path = os.path.realpath(path)
        if self._is_users(path):
            self._note(_Entry(path, is_users=True))
            self._stand_in(path).unlink(missing_ok=True)
            return str(self._stand_in(path))
        self.before_writing(path)
        return path

    def path_for_loading(self, path: str) -> str:
        stand_in = self._stand_in(os.path.realpath(path))
        return str(stand_in) if stand_in.exists() else path

    def before_writing(self, path: str, *, has_no_values: bool = False, truncates: bool = True) -> None:
        path = os.path.realpath(path)
        if not self._is_watched(path) or (os.path.exists(path) and not (truncates and os.path.isfile(path))):
            return
        self._keep(path, has_no_values=has_no_values)
        if os.path.exists(path) and (status := os.stat(path)).st_nlink > 1:
            os.unlink(path)  # or the kept link would be truncated with it
            Path(path).touch(stat.S_IMODE(status.st_mode))

    def _before_moving(self, source: str, target: str | None) -> None:
        source = _located(source)
        is_folder = os.path.isdir(source) and not os.path.islink(source)
        if is_folder and target:
            self._note(_Entry(_located(target), is_folder=True))
        files = [os.path.join(top, name) for top, _, names in os.walk(source) for name in names]
        for file in files if is_folder else [source]:
            if self._is_watched(file) and self._is_users(file):
                self._keep(file)
            if target and self._is_watched(moved := _located(target) + file[len(source) :]):
                has_no_values = any(entry.has_no_values for entry in self._entries(file))
                self._keep(moved, has_no_values=has_no_values)

    def _keep(self, path: str, *, has_no_values: bool = False) -> None:
        is_users, kept = self._is_users(path), self._kept_path(path)
        if is_users and not os.path.lexists(kept):
            kept.parent.mkdir(parents=True, exist_ok=True)
            try:
                if not os.access(os.path.dirname(path), os.W_OK):
                    raise PermissionError
                os.link(path, kept, follow_symlinks=False)
            except FileExistsError:  # another rank was quicker
                pass
            except OSError:  # another file system, or one with no links
                shutil.copy2(path, kept, follow_symlinks=False)
        self._stand_in(path).unlink(missing_ok=True)
        self._note(_Entry(path, is_users=is_users, has_no_values=has_no_values))

    def _is_watched(self, path: str) -> bool:
        return not (
            path.startswith(_NOT_FILES + self._own_folders) and not path.startswith("/dev/shm/")
        ) and ("__pycache__" not in path)

    def _is_users(self, path: str) -> bool:
        """Whether it is from before the run. A time in the future proves nothing."""
        try:
            status = os.lstat(path)
        except OSError:
            return False
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)) or path.endswith(".lock"):
            return False
        if os.path.lexists(kept := self._kept_path(path)):
            return (
                os.path.samestat(status, os.lstat(kept)) or status.st_mtime_ns == os.lstat(kept).st_mtime_ns
            )
        if any(not entry.is_users for entry in self._entries(path)):
            return False
        return not self._started_ns < status.st_mtime_ns <= time.time_ns()

    def _name(self, path: str) -> str:
        return hashlib.sha256(os.fsencode(path)).hexdigest()[:32]

    def _stand_in(self, path: str) -> Path:
        return self._ledger / f"{self._name(path)}.saved"

    def _kept_path(self, path: str) -> Path:
        return self._kept.joinpath(*Path(path).parts[1:])

    def _note(self, entry: _Entry) -> None:
        if self._is_watched(entry.path):
            with open(self._ledger / f"{self._name(entry.path)}.notes", "a", encoding="ascii") as notes:
                notes.write(json.dumps(asdict(entry)) + "\n")

    def _entries(self, path: str | None = None) -> list[_Entry]:
        files = self._ledger.glob("*.notes") if path is None else [self._ledger / f"{self._name(path)}.notes"]
        lines = (line for file in files if file.exists() for line in file.read_text("ascii").splitlines())
        return [_Entry(**json.loads(line)) for line in lines if line.endswith("}")]

    def put_back(self) -> list[str]:
        """Call when the program has ended. Returns notes on what was done."""
        entries = self._entries()
        users = {entry.path for entry in entries if entry.is_users}
        folders = {entry.path for entry in entries if entry.is_folder}
        made = {entry.path for entry in entries if os.path.isfile(entry.path)} - users
        empty = {entry.path for entry in entries if entry.has_no_values} & made
        empty |= set(filter(holds_no_values, made))
        for path in empty | _companions(empty, made, folders):
            os.unlink(path)
        for folder in sorted(folders, reverse=True):
            if any(path.startswith(folder + os.sep) for path in empty):
                with contextlib.suppress(OSError):  # it holds something else
                    os.rmdir(folder)
        stranded = {path for path in users if not self._restore(path)}
        if not stranded:
            shutil.rmtree(self._kept, ignore_errors=True)
        notes = {
            "--shapes-only removed what the program saved with no real values in it": empty,
            "--shapes-only kept files as they were that the program would replace or remove": users
            - stranded,
            f"These files could not be put back, and are in {self._kept.name}": stranded,
        }
        return [f"{text}: {self._listed(paths)}." for text, paths in notes.items() if paths]

    def _restore(self, path: str) -> bool:
        if os.path.lexists(kept := self._kept_path(path)):
            try:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                if os.path.islink(path):  # `move` would follow it
                    os.unlink(path)
                elif os.path.isdir(path):
                    return False
                shutil.move(kept, path)
            except OSError:
                return False
        return True

    def _listed(self, paths: set[str]) -> str:
        here = self._kept.parent.resolve()
        names = sorted(
            str(path.relative_to(here)) if path.is_relative_to(here) else path.name
            for path in map(Path, paths)
        )
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        return ", ".join(names[:_MOST_NAMED]) + more


@contextlib.contextmanager
def files_kept(folder: Path, working_directory: Path) -> Iterator[list[str]]:
    """Around the whole run. Gives a list that afterwards holds notes on what was undone.

    Older files wait in `working_directory`, in plain sight, in case syncbench itself is killed.
    """
    (folder / "files").mkdir()
    (folder / "files/kept").write_bytes(os.fsencode(working_directory / f"{folder.name}-kept"))
    notes: list[str] = []
    try:
        yield notes
    finally:
        notes += KeptFiles(folder).put_back()


def holds_no_values(path: str) -> bool:
    mark = NO_VALUES.encode()
    with contextlib.suppress(OSError), open(path, "rb") as file:
        start = file.read(_SEARCHED_BYTES)
        file.seek(max(os.fstat(file.fileno()).st_size - _SEARCHED_BYTES, 0))
        return mark in start or mark in file.read()
    return False


def _companions(empty: set[str], made: set[str], new_folders: set[str]) -> set[str]:
    """The rest of a checkpoint, which a later run would find and try to resume from."""
    companions = set()
    for folder in {os.path.dirname(path) for path in empty}:
        beside = {path for path in made if os.path.dirname(path) == folder}
        is_whole = folder in new_folders and any(path.endswith(_SIGNS_OF_A_CHECKPOINT) for path in beside)
        companions |= {path for path in beside if is_whole or path.endswith(".index.json")}
    return companions


def _located(path: str) -> str:
    """The real path of the name itself: removing a link does not touch what it points to."""
    folder, name = os.path.split(os.path.abspath(path))
    return os.path.join(os.path.realpath(folder), name)
