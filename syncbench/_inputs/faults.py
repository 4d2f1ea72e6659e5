"""One-line explanations of why a file is not the JSON that it should be."""

import re
from pathlib import Path

from syncbench._errors import UsageError

DEEPEST_NESTING = 1000
"""Python's recursion limit may stop the decoder somewhat earlier. Real files nest 7 levels deep."""

_CONFLICT_MARK = re.compile(rb"^(?:<{7}|>{7})(?: |\r?$)", re.MULTILINE)
_LONGEST_DETAIL = 160


def truncated(path: Path) -> UsageError:
    return UsageError(f"{path}: it is truncated: the JSON ends early")


def too_deep(path: Path) -> UsageError:
    return UsageError(f"{path}: it is nested too deeply: the limit is about {DEEPEST_NESTING:,} levels")


def malformed(path: Path, text: bytes, detail: str) -> UsageError:
    """`text` is the part of the file around the fault."""
    return conflicted(path, text) or UsageError(f"{path}: it is not valid JSON: {one_line(detail)}")


def conflicted(path: Path, text: bytes) -> UsageError | None:
    if _CONFLICT_MARK.search(text):
        return UsageError(f"{path}: it has merge-conflict marks; resolve the conflict first")
    return None


def one_line(detail: str) -> str:
    """A decoder's message can quote the file, at any length."""
    detail = "".join(char if char.isprintable() else " " for char in detail[: 10 * _LONGEST_DETAIL])
    half = _LONGEST_DETAIL // 2
    return detail if len(detail) <= _LONGEST_DETAIL else f"{detail[:half]}...{detail[-half:]}"
