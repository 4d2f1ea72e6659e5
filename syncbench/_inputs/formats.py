"""Telling what a file is from its content, never from its name."""

import itertools
import os
from pathlib import Path
from typing import Literal

import msgspec

from syncbench._errors import UsageError
from syncbench._inputs import faults
from syncbench._inputs.content import LARGEST_TRACE, chunks, text_chunks
from syncbench._inputs.json_stream import JsonStream

Format = Literal["result", "baseline", "kineto", "nsight", "folder"]

_SQLITE_MAGIC = b"SQLite format 3\0"
_NSIGHT_REPORT_MAGIC = b"NVIDIA Tegra Profiler Report"
_OTHER_MAGIC = {
    b"PK\x03\x04": "it is a zip archive; unpack it first",
    b"\x28\xb5\x2f\xfd": "it is packed with zstd; unpack it first",
    b"\xfd7zXZ": "it is packed with xz; unpack it first",
    b"BZh": "it is packed with bzip2; unpack it first",
    b"\x1f\x8b": "it is gzipped twice; unpack it once",
    b"version https://git-lfs": "it is a Git LFS pointer; fetch the file with `git lfs pull`",
}
_MOST_KEYS = 10_000


class ForeignFileError(UsageError):
    """A sound file of some other kind, as opposed to a damaged one of ours."""


class _Element(msgspec.Struct):
    ph: object = None


def identify(path: Path, *, max_bytes: int | None = None) -> Format:
    """Reads only as far as it must, so a file that passes may still be damaged further on."""
    if os.path.isdir(path):
        return "folder"
    limit = max_bytes or LARGEST_TRACE
    head = next(chunks(path, limit), b"")
    if head.startswith(_SQLITE_MAGIC):
        return "nsight"
    stream = JsonStream(path, text_chunks(path, limit))
    opening = stream.peek()
    if not opening:
        raise UsageError(f"{path}: it is empty")
    if opening == b"{" and (found := _format_of_object(stream)):
        return found
    if opening == b"[" and _starts_with_events(stream):
        return "kineto"
    raise faults.conflicted(path, head) or _refusal(path, head)


def _format_of_object(stream: JsonStream) -> Format | None:
    is_numbered = has_runs = False
    for key in itertools.islice(stream.keys(), _MOST_KEYS):
        if key == "traceEvents":
            return "kineto"
        if key == "syncbench_baseline":
            return "baseline"
        is_numbered |= key == "format" and stream.peek().isdigit()
        has_runs |= key == "runs"
        if is_numbered and has_runs:
            break
        stream.skip()
    return "result" if is_numbered else None  # a later format might have no "runs"


def _starts_with_events(stream: JsonStream) -> bool:
    def decode(text: bytes) -> list[_Element]:
        try:
            return msgspec.json.decode(text, type=list[_Element])
        except msgspec.ValidationError:
            return []

    return any(element.ph for batch in itertools.islice(stream.batches(decode), 2) for element in batch)


def _refusal(path: Path, head: bytes) -> UsageError:
    if head.startswith(_NSIGHT_REPORT_MAGIC) or path.suffix.lower() in (".nsys-rep", ".qdrep"):
        advice = "export it first with `nsys export --type sqlite FILE`"
        return ForeignFileError(f"{path}: it is an Nsight Systems report; {advice}")
    cause = next((cause for magic, cause in _OTHER_MAGIC.items() if head.startswith(magic)), None)
    return ForeignFileError(f"{path}: {cause or 'it is not a trace, a result or a baseline'}")
