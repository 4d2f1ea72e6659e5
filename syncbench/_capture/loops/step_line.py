"""`--step-at FILE:LINE`: the statement that ends a step."""

import linecache
import os
import tokenize
from dataclasses import dataclass
from pathlib import Path
from types import CodeType

from syncbench._errors import UsageError
from syncbench._source import paths
from syncbench._source.syntax import LoopSyntax, statement_lines


@dataclass(frozen=True, slots=True)
class StepLine:
    statement: LoopSyntax | tuple[int, int]

    def is_reached(self, previous: int, line: int, jumped_back: bool) -> bool:
        """A frame comes back to a statement's first line for other reasons too, such as to leave a `with`."""
        if not isinstance(loop := self.statement, LoopSyntax):
            first, last = loop
            return first <= line <= last and not first <= previous <= last
        if loop.is_compact:
            return jumped_back and loop.first <= previous <= loop.last and loop.first <= line <= loop.last
        return loop.first <= line < loop.body <= previous <= loop.last  # so each pass is a step


class StepAt:
    """FILE is the end of a path, so that it also names a library's file, or one in a copy of the checkout."""

    def __init__(self, text: str) -> None:
        file, _, line = text.rpartition(":")
        self._ending, self._line = f"/{file.lstrip('/')}", int(line)
        self._files: dict[str, StepLine | None] = {}

    def is_in(self, filename: str) -> bool:
        return f"/{Path(os.path.realpath(filename)).as_posix()}".endswith(self._ending)

    def line_in(self, code: CodeType) -> StepLine | None:
        """None unless the statement is one of that code's own."""
        filename = code.co_filename
        if filename not in self._files:
            source = "".join(linecache.getlines(filename)) if self.is_in(filename) else ""
            statement = statement_lines(source, self._line)
            self._files[filename] = StepLine(statement) if statement else None
        if (found := self._files[filename]) is None:
            return None
        first = found.statement.first if isinstance(found.statement, LoopSyntax) else found.statement[0]
        # A comprehension or a lambda shares its lines with the statement, and a `def` line is its function's.
        is_own = code.co_name == "<module>" or (code.co_name.isidentifier() and code.co_firstlineno <= first)
        return found if is_own else None


def checked(text: str) -> str:
    """The option's value with its file named from the repository down. Refuses what can never be reached."""
    file, _, line = text.rpartition(":")
    if not (file and line.isascii() and line.isdigit() and int(line)):
        raise UsageError(f"--step-at {text}: give a file and a line, as in train.py:42")
    path = Path(file).expanduser()
    if not path.is_file():
        if path.is_absolute():
            raise UsageError(f"--step-at {text}: there is no such file")
        return f"{path.as_posix()}:{line}"  # it may be a library's, which only the program can find
    try:
        with tokenize.open(path) as source:
            statement = statement_lines(source.read(), int(line))
    except (OSError, SyntaxError, UnicodeError) as error:
        raise UsageError(f"--step-at {text}: cannot read the file: {error}") from None
    if statement is None:
        raise UsageError(f"--step-at {text}: that line holds no statement")
    path = path.resolve()
    root = paths.git_root(path.parent) or Path.cwd().resolve()
    return f"{(path.relative_to(root) if path.is_relative_to(root) else path).as_posix()}:{line}"
