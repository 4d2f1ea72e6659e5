"""What becomes of an exception from a case's code: the user's traceback, and one line for the result."""

import sys
import traceback
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from syncbench._errors import UsageError
from syncbench._hooks import faults
from syncbench._secrets import redact_text
from syncbench._text.escape import terminal_line

_OUR_FOLDER = Path(__file__).resolve().parents[1]
_LONGEST_LINE = 300


class DefinitionError(UsageError):
    """A case file runs, but what it defines is no case."""


class NoStepError(Exception):
    """A variant returned something that cannot be called."""


@dataclass
class Attempt:
    """A block of the user's code. If it raises, the traceback is shown and the other work goes on.

    A fault in one of our hooks is a failure of the block too, though the block runs to its end.
    """

    case: str
    doing: str
    failure: str | None = None
    _listening: ExitStack = field(default_factory=ExitStack)

    def __enter__(self) -> Self:
        self._listening.enter_context(faults.listening(self._hear_fault))
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> bool:
        self._listening.close()
        # Not only Exception: sys.exit(), pytest.fail() and a cancelled task are the case's failures too.
        if error is None or isinstance(error, KeyboardInterrupt | DefinitionError):
            return False
        if isinstance(error, NoStepError):
            self.failure = str(error)
        else:
            self.failure = f"{self.doing} raised {describe(error)}"
            lines = [f"{self.case}: {self.doing} raised", *_users_traceback(error).split("\n")]
            print("\n".join(map(terminal_line, lines)), file=sys.stderr)
        return True

    def _hear_fault(self, text: str) -> None:
        self.failure = self.failure or redact_text(text)


def describe(error: BaseException) -> str:
    try:
        message = str(error)
    except Exception:  # its __str__ is the user's code too
        message = ""
    return one_line(f"{type(error).__name__}: {message}".removesuffix(": "))


def one_line(text: str) -> str:
    """Text from a case, made fit for a report that will be published."""
    line = " ".join(redact_text(text).split())
    return line if len(line) <= _LONGEST_LINE else f"{line[: _LONGEST_LINE - 3]}..."


def _users_traceback(error: BaseException) -> str:
    whole = traceback.TracebackException.from_exception(error)
    part: traceback.TracebackException | None = whole
    while part:
        part.stack[:] = [frame for frame in part.stack if not _is_ours(frame.filename)]
        part = part.__cause__ or part.__context__
    return "".join(whole.format())


def _is_ours(filename: str) -> bool:
    path = Path(filename).resolve()
    return path.is_relative_to(_OUR_FOLDER) and path.parent != _OUR_FOLDER / "cases"
