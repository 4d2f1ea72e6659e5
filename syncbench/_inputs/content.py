"""A file's content as a stream of chunks: unpacked, in UTF-8, and within a size limit."""

import codecs
import gzip
import itertools
import json
import stat
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from syncbench._errors import UsageError

LARGEST_TRACE = 8 * 10**9
LARGEST_DOCUMENT = 256 * 10**6
"""Results and baselines are read whole, so their limit is lower."""

Progress = Callable[[int], None]
"""Told how many more bytes of the file on disk have been read."""

_CHUNK = 1 << 17
"""Small enough that a chunk and its decoded events stay in the processor's cache."""
_GZIP_MAGIC = b"\x1f\x8b"


def chunks(path: Path, max_bytes: int, progress: Progress | None = None) -> Iterator[bytes]:
    """The file's bytes, unpacked if they are gzipped."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            what = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
            raise UsageError(f"{path}: it is {what}, not a file")
        with path.open("rb") as file:
            is_packed = file.read(2) == _GZIP_MAGIC
            file.seek(0)
            if not is_packed and status.st_size > max_bytes:
                raise _too_large(path, max_bytes)
            source = _unpacked(path, file, max_bytes) if is_packed else iter(lambda: file.read(_CHUNK), b"")
            reported = 0
            for chunk in source:
                if progress:
                    progress(file.tell() - reported)
                    reported = file.tell()
                yield chunk
    except EOFError:
        raise UsageError(f"{path}: it is truncated: the gzip data ends early") from None
    except (gzip.BadGzipFile, zlib.error):
        raise UsageError(f"{path}: its gzip data is damaged") from None
    except OSError as error:
        raise UsageError(f"{path}: cannot read it: {error.strerror}") from None


def text_chunks(path: Path, max_bytes: int, progress: Progress | None = None) -> Iterator[bytes]:
    """The file's text in UTF-8, with no byte order mark."""
    source = chunks(path, max_bytes, progress)
    first = next(source, b"")
    encoding = json.detect_encoding(first)
    if encoding.startswith("utf-8"):
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from source
    else:
        for text in codecs.iterdecode(itertools.chain([first], source), encoding, errors="replace"):
            yield text.encode()


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == _GZIP_MAGIC


def _unpacked(path: Path, file: IO[bytes], max_bytes: int) -> Iterator[bytes]:
    """gzip does not record sizes past 4 GB, so the limit is held by a running total."""
    total = 0
    with gzip.open(file) as unpacker:
        while chunk := unpacker.read(_CHUNK):
            total += len(chunk)
            if total > max_bytes:
                raise _too_large(path, max_bytes)
            yield chunk


def _too_large(path: Path, max_bytes: int) -> UsageError:
    unit, scale = next(
        (unit, scale)
        for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3), ("bytes", 1))
        if max_bytes >= scale or scale == 1
    )
    limit = f"{max_bytes / scale:.3g} {unit}"
    return UsageError(f"{path}: it is too large: it holds more than {limit}; raise the limit with --max-size")
