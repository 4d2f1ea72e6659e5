"""The files that a reviewer needs for the confirming command, and that no commit holds."""

import ast
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from syncbench import _out
from syncbench._compare.workspace import Workspace
from syncbench._errors import UsageError
from syncbench._files import replace_file
from syncbench._record.result import Result
from syncbench._sandbox.git import Repository
from syncbench._secrets import HIDDEN, redact_source, redact_text

_SCRIPTS = (".py", ".sh")


def untracked(space: Workspace, opened: Collection[str]) -> list[str]:
    """The modules that the runs opened, and the scripts and inputs that the command names."""
    root, tracked = space.repository.root, space.repository.tracked_files()
    names = {name for name in opened if name.endswith(".py")}
    for path in _files_in(space.job.command):
        name = path.relative_to(root).as_posix() if path.is_relative_to(root) else path.as_posix()
        if name in opened or name.endswith(_SCRIPTS):
            names.add(name)
    own = (name for name in names - tracked if os.path.isfile(root / name))  # not those that a run made
    return sorted(redact_source(name) for name in own if not _is_installed(root / name))


def require_out(out: Path | None) -> None:
    if out is None:
        raise UsageError(f"--bundle: it copies to {_out.BUNDLE}/ under --out, so give --out DIR")
    _out.require_usable(out / _out.BUNDLE)


def copy_sources(result: Result, out: Path) -> None:
    """Copy those of `result.untracked` that are code, and list them in `result.bundled`."""
    root = Repository.around(Path.cwd()).root
    targets = set()
    for name in result.untracked:
        source = root / os.path.expanduser(name)
        target = out / _out.BUNDLE / (name if source.is_relative_to(root) else source.name)
        if target in targets or (content := _code_in(source)) is None:
            continue
        targets.add(target)
        _out.require_usable(target.parent, target.name)
        if not (target.is_file() and target.read_bytes() == content):
            _out.set_aside(target)  # a copy cannot be signed, so an older one may be the user's work
            replace_file(target, content)
        result.bundled = [*result.bundled, name]


def _files_in(command: Collection[str]) -> Iterator[Path]:
    for word in (word for argument in command for word in (argument, *argument.replace("=", " ").split())):
        if os.path.isfile(word):
            yield Path(os.path.abspath(word))


def _is_installed(path: Path) -> bool:
    return any((folder / mark).exists() for folder in path.parents for mark in ("pyvenv.cfg", "conda-meta"))


def _code_in(path: Path) -> bytes | None:
    """None for data, for a module that only sets values, and for any file that seems to hold a secret."""
    if path.suffix not in _SCRIPTS:
        return None
    try:
        content = path.read_bytes()
        body = ast.parse(content).body if path.suffix == ".py" else []
    except (OSError, SyntaxError, ValueError):
        return None
    text = content.decode(errors="replace")
    is_settings = any(map(_sets, body)) and all(_sets(each) or _is_preamble(each) for each in body)
    return None if is_settings or redact_text(text).count(HIDDEN) > text.count(HIDDEN) else content


def _sets(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.ClassDef):
        return bool(statement.body) and all(_sets(each) or _is_preamble(each) for each in statement.body)
    return isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign)


def _is_preamble(statement: ast.stmt) -> bool:
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_docstring or isinstance(statement, ast.Import | ast.ImportFrom)
