"""A private copy of the checkout at one revision, and what it takes to make a command run there."""

import json
import os
import re
import shutil
import sys
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from syncbench._errors import UsageError
from syncbench._sandbox import links
from syncbench._sandbox.git import Repository, Revision
from syncbench._sandbox.local_files import LocalFiles
from syncbench._sandbox.startup import writes
from syncbench._secrets import redact_source

_STARTUP_FOLDER = Path(__file__).with_name("startup")
_MOST_WATCHED = 200
"""Their names travel in the environment."""
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


class Sandbox:
    """Each run gets a fresh copy at the same path, so that paths in the programs' outputs agree."""

    def __init__(self, repository: Repository, local: LocalFiles, scratch: Path) -> None:
        self._repository = repository
        self._local = local
        self._scratch = scratch
        self._mirror = scratch / "mirror"
        self._log = scratch / "opened"
        self._overlays = scratch / "overlays"
        self._began_ns = 0
        self._saved_earlier: dict[str, int] = {}
        self._protected = [repository.root, *local.outward_links.values()]
        shared = {*links.caches(repository.root), *(repository.root / name for name in local.environments)}
        self._writable = [path for path in shared if any(map(path.is_relative_to, self._protected))]
        self.root = self._mirror.joinpath(*repository.root.parts[1:])
        self.cwd = self.root / Path.cwd().resolve().relative_to(repository.root)
        self.borrowed: list[str] = []
        """The files that the command names and the revision lacks. They come from the working tree."""

    @contextmanager
    def holding(
        self, revision: Revision, command: Sequence[str], edits: Mapping[str, bytes]
    ) -> Iterator[None]:
        try:
            self._repository.export(revision, self.root)
            wanted = set(self._files_named_by(command))
            self.borrowed = self._local.copy_into(
                self.root, with_changes=revision.is_working_tree, wanted=wanted
            )
            self.cwd.mkdir(parents=True, exist_ok=True)
            self._link_surroundings()
            for name, content in edits.items():
                Path(writes.own_path(str(self.root / name), str(self._mirror))).write_bytes(content)
            self._log.write_bytes(b"")
            self._began_ns = self._log.stat().st_ctime_ns  # by the file system's own clock
        except OSError as error:
            advice = "set TMPDIR to a folder with room"
            raise UsageError(
                f"{self._scratch}: cannot copy {revision.label} there: {error.strerror}; {advice}"
            ) from None
        try:
            yield
            outside = sorted(filter(os.path.isfile, self.log()["saved"]))[-_MOST_WATCHED:]
            self._saved_earlier = {name: os.stat(name).st_mtime_ns for name in outside} or self._saved_earlier
        finally:
            # Moved first, so that nothing which resists deletion can reach the next run.
            shutil.rmtree(self._mirror.rename(self._scratch / uuid.uuid4().hex), ignore_errors=True)
            shutil.rmtree(self._overlays, ignore_errors=True)

    def launcher(self, *, quiet: bool) -> list[str]:
        """The words to put in front of the command."""
        self._overlays.mkdir(exist_ok=True)
        settings = self._scratch / "launcher.json"
        settings.write_text(json.dumps({**self._limits(), "overlays": str(self._overlays), "quiet": quiet}))
        return [sys.executable, "-I", "-S", str(_STARTUP_FOLDER / "launcher.py"), str(settings)]

    def _limits(self) -> dict[str, list[str]]:
        return {"protected": list(map(str, self._protected)), "writable": list(map(str, self._writable))}

    def output_path(self, path: Path) -> Path:
        """Where the program's write to `path` will land."""
        named = os.path.join(self.cwd, self.relocated(str(path)))
        real = writes.own_path(named, str(self._mirror), keep=False)
        if writes.is_protected(real, **self._limits()):
            raise UsageError(f"{path}: neither side may write there; name it as the repository's link does")
        return Path(real)

    def written_files(self) -> dict[str, Path]:
        """The files that the last run wrote in its copy, and the tensor files that it saved elsewhere."""
        files = {redact_source(name): Path(name) for name in self.log()["saved"] if os.path.isfile(name)}
        for folder, _, names in os.walk(self._mirror):
            for path in (Path(folder, name) for name in names):
                if not path.is_symlink() and path.is_file() and path.stat().st_ctime_ns > self._began_ns:
                    files[os.path.relpath(path, self.cwd)] = path
        return files

    def _link_surroundings(self) -> None:
        """So that `../data` leads where it does from the checkout."""
        for real, mirrored in zip(self._repository.root.parents, self.root.parents, strict=False):
            with suppress(OSError):
                for name in set(os.listdir(real)) - set(os.listdir(mirrored)):
                    (mirrored / name).symlink_to(real / name)

    def _files_named_by(self, command: Sequence[str]) -> Iterator[str]:
        for word in {*command, *re.split(r"[\s=]|::", " ".join(command))}:
            for candidate in (word, word.replace(".", "/") + ".py"):  # a path, or a module after -m
                path = Path(os.path.realpath(candidate))
                if path.is_relative_to(self._repository.root):
                    yield path.relative_to(self._repository.root).as_posix()

    def relocated(self, text: str, root: str | None = None) -> str:
        """`text`, with absolute paths into the checkout pointing to the copy, or else to `root`."""
        shared = "".join(rf"(?!/{re.escape(name)}(?![\w.-]))" for name in self._local.environments)
        names = "|".join(map(re.escape, sorted(self._names_of_checkout(), key=len, reverse=True)))
        pattern = rf"""(?<![\w./-])(?:{names})(?=$|[/\\:;,"']|\s+(?:[-&|]|$)){shared}"""
        return re.sub(pattern, lambda _: root or str(self.root), text)

    def without_its_path(self, text: str) -> str:
        """The copy's path means nothing to a reader, and it can spell out the home directory."""
        return redact_source(text.replace(f"{self.root}{os.sep}", "").replace(str(self._mirror), ""))

    def _names_of_checkout(self) -> set[str]:
        """Its real path, and the one by which the user's shell reached it."""
        reached = Path(os.environ.get("PWD", ""))
        aliases = (path for path in (reached, *reached.parents) if path.is_absolute())
        return {
            str(self._repository.root),
            *(str(p) for p in aliases if p.resolve() == self._repository.root),
        }

    def environment(self, changed: Iterable[str]) -> dict[str, str]:
        variables = {name: self.relocated(value) for name, value in os.environ.items()}
        settings = {
            "checkout": str(self._repository.root),
            "copy": str(self.root),
            "shared": [str(self._repository.root / name) for name in self._local.environments],
            "packages": dict(filter(None, map(self._package_of, sorted(changed)))),
            "log": str(self._log),
            "writes": {"mirror": str(self._mirror), "saved_earlier": self._saved_earlier, **self._limits()},
        }
        search_path = os.pathsep.join(filter(None, [str(_STARTUP_FOLDER), variables.get("PYTHONPATH")]))
        return variables | {"PYTHONPATH": search_path, "SYNCBENCH_SIDE": json.dumps(settings)}

    def _package_of(self, file: str) -> tuple[str, str] | None:
        """The name and the file of the installable top-level package or module that holds `file`."""
        path = PurePosixPath(file)
        packages = (folder / "__init__.py" for folder in reversed(path.parents[:-1]))
        for entry in (*packages, path):
            module = entry.parent if entry.stem == "__init__" else entry
            name, home = module.stem, module.parent
            if entry.suffix == ".py" and (self.root / entry).is_file():
                is_project = any((self.root / home / each).exists() for each in _PROJECT_FILES)
                return (name, str(self.root / entry)) if home.name in ("", "src") or is_project else None
        return None

    def log(self) -> defaultdict[str, set[str]]:
        """The files that the last run opened in its "own" copy, in the "checkout" and "elsewhere", the
        installed packages that were "replaced" by the copy's, the writes that were "refused", and the
        tensor files that it "saved" outside the copy or "resumed" from."""
        entries = defaultdict(set)
        for line in self._log.read_text().splitlines():
            with suppress(ValueError):  # a process was killed in mid-line
                what, name = json.loads(line)
                entries[what].add(name)
        return entries
