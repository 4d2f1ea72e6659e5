"""Lays out the lines that edits wrote as the repository's formatter would, and touches no other line.

ruff does the work, for black's users too: it takes black's settings, and the two differ in rare details only.
"""

import configparser
import difflib
import io
import re
import subprocess
import sys
import tokenize
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from syncbench._fix.changes import Patched
from syncbench._fix.source import Source

_USUAL_WIDTH, _WIDEST = 88, 120
_NOT_CODE = (tokenize.NL, tokenize.COMMENT, tokenize.INDENT, tokenize.DEDENT, tokenize.ENDMARKER)


@dataclass(frozen=True)
class _Style:
    options: tuple[str, ...]
    """For `ruff format`."""
    only_beyond: int = 0
    """Without a formatter, the width up to which a statement stays as it is."""


def formatted(source: Source, patched: Patched, root: Path) -> Patched:
    file, encoding = root / source.path, source.module.encoding
    old, lines = (_lines(content.decode(encoding)) for content in (source.content, patched.content))
    style = _style(file, root, old)
    indent = source.module.default_indent
    layout = 'format.indent-style="tab"' if "\t" in indent else f"indent-width={len(indent)}"
    origins = [patched.origins.get(number) for number in range(1, len(lines) + 1)]
    for start, end in reversed(_joined(_written(old, lines), origins)):
        if all(len(line.rstrip()) <= style.only_beyond for line in lines[start:end]):
            continue
        span = f"--range={start + 1}-{end}:{len(lines[end - 1].rstrip()) + 1}"
        new = _ruff(lines, file, *style.options, f"--config={layout}", span)
        stop = len(new) - (len(lines) - end)
        if stop > start and new[:start] == lines[:start] and new[stop:] == lines[end:]:
            lines, origins[start:end] = new, [origins[start]] * (stop - start)
    known = {number: origin for number, origin in enumerate(origins, 1) if origin}
    return Patched("".join(lines).encode(encoding), known)


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()


def _written(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The ranges in `new` of the logical lines that have changed."""
    changes = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    changed = {line for tag, *_, start, end in changes if tag != "equal" for line in range(start, end)}
    return [(start, end) for start, end in _logical_lines(new) if changed.intersection(range(start, end))]


def _joined(ranges: list[tuple[int, int]], origins: Sequence[object]) -> list[tuple[int, int]]:
    """The lines of an added function stem from no statement, and can be laid out at one go."""
    joined: list[tuple[int, int]] = []
    for start, end in ranges:
        is_next = joined and not any(origins[joined[-1][0] : end]) and start - joined[-1][1] <= 2
        joined.append((joined.pop()[0] if is_next else start, end))
    return joined


def _logical_lines(lines: list[str]) -> Iterator[tuple[int, int]]:
    start = None
    for token in tokenize.generate_tokens(iter(lines).__next__):
        if token.type == tokenize.NEWLINE and start is not None:
            yield start, token.start[0]
            start = None
        elif start is None and token.type not in _NOT_CODE:
            start = token.start[0] - 1


def _ruff(lines: list[str], file: Path, *options: str) -> list[str]:
    """Empty if it fails, as it does on settings that it does not know."""
    # With -P, no `ruff.py` of the working directory is taken for it.
    command = [sys.executable, "-P", "-m", "ruff", "format", "--no-cache", "--force-exclude"]
    command.append(f"--stdin-filename={file}")
    done = subprocess.run([*command, *options], input="".join(lines).encode(), capture_output=True)
    return [] if done.returncode else _lines(done.stdout.decode())


def _style(file: Path, root: Path, lines: list[str]) -> _Style:
    """From the nearest folder that has settings. Those of black win, since ruff may be only the linter."""
    folders = [folder for folder in file.parents if folder.is_relative_to(root)]
    for folder in folders:
        tools = _toml(folder / "pyproject.toml").get("tool", {})
        if "black" in tools and "format" not in tools.get("ruff", {}):
            return _like_black({key.replace("_", "-"): value for key, value in tools["black"].items()})
        if "ruff" in tools or any((folder / name).is_file() for name in ("ruff.toml", ".ruff.toml")):
            if _ruff(["pass\n"], file):
                return _Style(())
            settings = tools.get("ruff") or _toml(folder / "ruff.toml") or _toml(folder / ".ruff.toml")
            return _only_wrapping(settings.get("line-length", _USUAL_WIDTH))
    with suppress(OSError):
        hooks = (root / ".pre-commit-config.yaml").read_text(errors="replace")
        if re.search(r"id:\s*(black|ruff-format)\b", hooks):
            width = re.search(r"line-length\W+(\d+)", hooks)
            return _like_black({"line-length": int(width[1])} if width else {})
    widest = max((len(line.rstrip()) for line in lines), default=0)
    return _only_wrapping(_linters_width(folders) or min(max(widest, _USUAL_WIDTH), _WIDEST))


def _like_black(settings: dict[str, Any]) -> _Style:
    quotes = "preserve" if settings.get("skip-string-normalization") else "double"
    commas = "true" if settings.get("skip-magic-trailing-comma") else "false"
    return _Style(
        (
            "--isolated",
            f"--line-length={settings.get('line-length', _USUAL_WIDTH)}",
            f'--config=format.quote-style="{quotes}"',
            f"--config=format.skip-magic-trailing-comma={commas}",
        )
    )


def _only_wrapping(width: int) -> _Style:
    return _Style(_like_black({"line-length": width, "skip-string-normalization": True}).options, width)


def _linters_width(folders: list[Path]) -> int | None:
    for path in (folder / name for folder in folders for name in (".flake8", "setup.cfg", "tox.ini")):
        settings = configparser.RawConfigParser()
        with suppress(configparser.Error, ValueError):
            settings.read(path)
            for section in ("flake8", "pycodestyle"):
                for key in ("max-line-length", "max_line_length"):
                    if settings.has_option(section, key):
                        return settings.getint(section, key)
    return None


def _toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return {}
