"""One run in the sandbox: how to start it, and what it did."""

import errno
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from syncbench._errors import UsageError
from syncbench._sandbox.allow_list import EVERYWHERE, AllowList
from syncbench._sandbox.launcher.layer import KERNEL_FOLDERS, Layer, files_under
from syncbench._sandbox.launcher.plan import Plan
from syncbench._sandbox.scratch import remove_tree
from syncbench._secrets import redact_source
from syncbench._text.units import listed

_BEYOND_A_LAYER = (errno.EROFS, errno.EOVERFLOW, errno.EXDEV, errno.EBUSY)
_LAYER_ERROR = re.compile("|".join(re.escape(os.strerror(number)) for number in _BEYOND_A_LAYER))
_NO_OUTPUT = frozenset(["__pycache__", ".git"])
"""Python writes its bytecode, and even `git status` rewrites the index."""
_REFUSED = re.compile(
    "|".join(re.escape(os.strerror(number)) for number in (errno.EACCES, *_BEYOND_A_LAYER[:2]))
)
_PATH_IN_A_MESSAGE = re.compile(r"""'([^']+)'|"([^"]+)"|([^\s:'"]*/[^\s:'"]*)""")
_HIDDEN_AT_HOME = "~/."
"""Libraries keep their settings and caches there, and do without them."""
_FLAG = "`--allow-write PATH` lets the runs really write there"


@dataclass(kw_only=True)
class Side:
    """One run's place in the sandbox: how to start it, and afterwards what it did.

    `Sandbox.side` makes it. All that the run wrote is there until that block ends, and no longer.
    """

    launcher: list[str]
    """The words to put in front of `command`."""
    command: list[str]
    cwd: Path
    environment: dict[str, str]
    exchange: Path
    """Shared with the run, for journals and logs."""
    borrowed: list[str]
    """See `Code.borrowed_by`."""
    plan: Plan
    allowed: AllowList
    checkout: Path
    mirror: Path | None
    """Holds the copy of the checkout, if the run has one."""
    temporary_folder: Path | None
    """The run's own, where no layer covers the user's."""
    log_file: Path
    began_ns: int
    """By the file system's own clock."""

    def log(self) -> defaultdict[str, set[str]]:
        """What its Python processes did. They opened files of their "own" code (some "fresh", so changed
        since the start), of the "checkout" in place of the copy, and from "elsewhere". They imported their
        own code for "replaced" installed packages, and "wrote" outside the copy, or tried to. Where the
        kernel does not guard, they "made" files in shared memory, and were "refused" other changes."""
        entries = defaultdict(set)
        for line in self.log_file.read_text().splitlines():
            with suppress(ValueError):  # a process was killed in mid-line
                what, name = json.loads(line)
                entries[what].add(name)
        return entries

    def written_files(self) -> dict[str, Path]:
        """By name: where each can be read. It may be a real file, in a folder that the user allowed."""
        files = {path: kept for path, kept in self._written() if _NO_OUTPUT.isdisjoint(path.parts)}
        return {self.name_of(path): files[path] for path in sorted(files)}

    def dropped_files(self) -> list[str]:
        """The names of those that go with the run."""
        return [name for name, kept in self.written_files().items() if not self._is_real(kept)]

    def _is_real(self, file: Path) -> bool:
        return self.allowed.is_named(file) and not file.is_relative_to(self.exchange.parent)

    def name_of(self, path: Path) -> str:
        """From the working directory, if it is in or beside the checkout."""
        near = self.checkout.parent if len(self.checkout.parts) > 2 else self.checkout
        return os.path.relpath(path) if path.is_relative_to(near) else redact_source(str(path))

    def _written(self) -> Iterator[tuple[Path, Path]]:
        yield from Layer(self.plan).written_files().items()
        logged = filter(self.allowed.is_named, map(Path, self.log()["wrote"]))
        named = (path for path in self.allowed.named if path != EVERYWHERE)
        own = filter(None, (self.mirror, self.temporary_folder))
        for place in (*logged, *named, *own, *self._made()):
            for file in files_under(place) if place.is_dir() else [place]:
                if self._is_fresh(file) and (path := self._as_the_user_knows_it(file)):
                    yield path, file

    def _made(self) -> list[Path]:
        return [path for path in map(Path, self.log()["made"]) if not path.is_symlink()]

    def clear_shared_memory(self) -> None:
        """Of what the run made there with no layer to take it, which the next run would find."""
        for path in map(Path, self.log()["made"]):
            with suppress(OSError):
                if path.is_dir() and not path.is_symlink():
                    remove_tree(path)
                else:
                    path.unlink()

    def _is_fresh(self, file: Path) -> bool:
        return os.path.isfile(file) and file.stat().st_ctime_ns > self.began_ns

    def _as_the_user_knows_it(self, file: Path) -> Path | None:
        """None for what is no output."""
        if self.mirror and file.is_relative_to(self.mirror):
            return "/" / file.relative_to(self.mirror)
        scratch = self.exchange.parent
        if self.temporary_folder and file.is_relative_to(self.temporary_folder):
            return scratch.parent / file.relative_to(self.temporary_folder)
        return None if any(map(file.is_relative_to, (scratch, *self.allowed.caches))) else file

    def edited_meanwhile(self) -> set[str]:
        """The checkout's files that the user saved during the run, before it read them through the layer."""
        in_layer = {path for path, _ in Layer(self.plan).files()}
        fresh = (self.checkout / name for name in self.log()["fresh"] if not self.mirror)
        outside = (path for path in fresh if path not in in_layer and not self.allowed.holds(path))
        return {path.relative_to(self.checkout).as_posix() for path in filter(self._is_fresh, outside)}

    def require_started(self) -> None:
        if self.plan.complaint.exists() and (cause := self.plan.complaint.read_text().strip()):
            raise UsageError(f"the command was not started: {self.without_its_path(cause)}")

    def notes_on_writes(self, failure: str | None) -> Iterator[str]:
        """Raises if a write was refused: the run is then not what the program does, even if it went on."""
        if self.plan.guard is None:
            yield "With `--allow-write /`, nothing kept the runs from your files or from each other's."
        elif self.plan.guard == "layer":
            if failure and _LAYER_ERROR.search(failure):
                yield f"The program may have failed for a change that the write layer cannot take. {_FLAG}."
        else:
            yield from self._notes_on_refusals(failure)

    def _writable(self) -> list[Path]:
        return [*map(Path, self.plan.writable), *KERNEL_FOLDERS]

    def _notes_on_refusals(self, failure: str | None) -> Iterator[str]:
        writable = self._writable()
        tried = map(Path, sorted(self.log()["wrote"]))
        refused = [path for path in tried if not any(map(path.is_relative_to, writable))]
        refused += map(Path, sorted(self.log()["refused"] - set(map(str, refused))))
        names = [redact_source(str(path)) for path in refused]
        for path, name in zip(refused, names, strict=True):
            if failure or not name.startswith(_HIDDEN_AT_HOME):
                raise self._refusal(path)
        if names:
            yield f"The program went on, though it could not write {listed(names, most=3)}. {_FLAG}."
        elif failure:
            yield f"This system gives no write layer, so writes outside the project are refused. {_FLAG}."

    def require_no_refusal_in(self, stderr: str) -> None:
        """A shell or a tool says when it is refused, though the program may not heed its exit code."""
        for line in filter(_REFUSED.search, stderr.splitlines() if self.plan.guard else ()):
            for found in _PATH_IN_A_MESSAGE.findall(line):
                path = Path(os.path.realpath(self.cwd / "".join(found).replace("\0", "")))
                is_ours = any(map(path.is_relative_to, self._writable()))
                would_succeed = os.access(path if os.path.exists(path) else path.parent, os.W_OK)
                if would_succeed and not is_ours and not redact_source(str(path)).startswith(_HIDDEN_AT_HOME):
                    raise self._refusal(path)

    def _refusal(self, path: Path) -> UsageError:
        cause = (
            "the write layer cannot take it"
            if self.plan.guard == "layer"
            else "this system gives no write layer"
        )
        folder = next(filter(os.path.isdir, (path, *path.parents)))
        return UsageError(
            f"{redact_source(str(path))}: the program's write there was refused, since {cause}. "
            f"Have it write inside the project, or add `--allow-write {redact_source(str(folder))}`"
        )

    def without_its_path(self, text: str) -> str:
        """The copy's path means nothing to a reader, and it can spell out the home directory."""
        text = text.replace(str(self.mirror), "") if self.mirror else text
        return redact_source(text.replace(f"{self.checkout}{os.sep}", ""))
