"""The errors that syncbench raises on purpose, and the exit codes of its commands."""

from enum import IntEnum


class ExitCode(IntEnum):
    FINE = 0
    CHECK_FAILED = 1
    BAD_INPUT = 2
    PROGRAM_FAILED = 3


class UsageError(RuntimeError):
    """Bad usage or input. The message is one line that names the thing and the cause."""


class ForbiddenSyncError(RuntimeError):
    """A sync inside `no_sync()`. A RuntimeError, like the one that torch's own "error" mode raises."""


def in_one_line(error: BaseException) -> str:
    return ": ".join(filter(None, (type(error).__name__, str(error).strip().partition("\n")[0])))
