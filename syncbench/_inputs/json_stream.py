"""Walks a JSON file of any size in constant memory, and hands its long arrays to msgspec in batches.

ijson streams too, but takes four times as long as msgspec, and stops at the faults that `repair` mends.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from syncbench._errors import UsageError
from syncbench._inputs import faults
from syncbench._inputs.repair import STRING, repaired, string_value

T = TypeVar("T")

LARGEST_VALUE = 16 * 10**6
"""Of one string, or one element of a streamed array."""

_SPACE = re.compile(rb"\s*+")
_SCALAR = re.compile(rb'(?:%s|[^\s,:"\[\]{}]++)(?=[\s\S])' % STRING)
_TO_NEXT_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|%s)*+(?:(?P<open>[\[{])|(?P<close>[\]}]))?' % STRING)
_TO_LAST_CUT = re.compile(rb".*\}(?=\s*+,\s*+\{)", re.DOTALL)
_SHORT_REST = 1 << 15


class JsonStream:
    """A cursor. After `keys` yields a key, consume its value with `skip`, `value` or `batches`."""

    def __init__(self, path: Path, chunks: Iterator[bytes]) -> None:
        self._path = path
        self._chunks = chunks
        self._text = b""
        self._at = 0

    def peek(self) -> bytes:
        """The next byte that is not white space, or nothing at the end."""
        while True:
            self._at = _match(_SPACE, self._text, self._at).end()
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def keys(self) -> Iterator[str]:
        self._take(b"{")
        while self.peek() != b"}":
            if self.peek() != b'"':
                raise self._unexpected("a key")
            key = string_value(self._scalar())
            self._take(b":")
            yield key
            if self.peek() != b"}":
                self._take(b",")
        self._take(b"}")

    def skip(self) -> None:
        if self.peek() not in (b"[", b"{"):
            self._scalar()
            return
        depth = 0
        while True:
            for end, depth in self._brackets(depth):  # noqa: B020
                self._at = end
                if depth == 0:
                    return
            self._at = _match(_TO_NEXT_BRACKET, self._text, self._at).end()
            self._require_more()

    def value(self, decode: Callable[[bytes], T]) -> T:
        if self.peek() not in (b"[", b"{"):
            return self._decode(decode, self._scalar())
        while (end := next((end for end, depth in self._brackets(0) if depth == 0), None)) is None:
            self._require_more()
        text, self._at = self._text[self._at : end], end
        return self._decode(decode, text)

    def batches(self, decode: Callable[[bytes], list[T]]) -> Iterator[list[T]]:
        """The elements of an array of objects, a chunk's worth at a time."""
        self._take(b"[")
        while self.peek() != b"]":
            batch = self._batch_by_guess(decode)
            yield self._batch_by_scan(decode) if batch is None else batch
            if self.peek() != b"]":
                self._take(b",")
                if len(self._text) - self._at < _SHORT_REST:
                    self._read_more()
        self._take(b"]")

    def require_end(self) -> None:
        if self.peek():
            raise self._unexpected("the end of the file")

    def _batch_by_guess(self, decode: Callable[[bytes], list[T]]) -> list[T] | None:
        """Cut at the last `}, {`. Inside a string or a nested array, that leaves text that cannot parse."""
        cut = _TO_LAST_CUT.match(self._text, self._at)
        if not cut:
            return None
        try:
            batch = decode(b"".join((b"[", memoryview(self._text)[self._at : cut.end()], b"]")))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None
        self._at = cut.end()
        return batch

    def _batch_by_scan(self, decode: Callable[[bytes], list[T]]) -> list[T]:
        while (cut := self._end_of_last_element()) is None:
            self._require_more()
        batch = self._decode(decode, b"[%s]" % self._text[self._at : cut])
        self._at = cut
        return batch

    def _end_of_last_element(self) -> int | None:
        cut = None
        for end, depth in self._brackets(0):
            if depth < 0:
                return end - 1
            if depth == 0:
                cut = end
        return cut

    def _brackets(self, depth: int) -> Iterator[tuple[int, int]]:
        """For each bracket in the text read so far: where it ends, and the depth after it."""
        end = self._at
        while (match := _match(_TO_NEXT_BRACKET, self._text, end)).lastgroup:
            end = match.end()
            depth += 1 if match.lastgroup == "open" else -1
            if depth > faults.DEEPEST_NESTING:
                raise faults.too_deep(self._path)
            yield end, depth

    def _decode(self, decode: Callable[[bytes], T], text: bytes) -> T:
        try:
            try:
                return decode(text)
            except (msgspec.DecodeError, UnicodeDecodeError):
                return decode(repaired(text))
        except RecursionError:
            raise faults.too_deep(self._path) from None
        except msgspec.DecodeError as error:
            # Its byte offset counts from the start of the batch, and would mislead.
            detail = str(error).removeprefix("JSON is malformed: ").partition(" (byte ")[0]
            raise faults.malformed(self._path, text, detail) from None

    def _scalar(self) -> bytes:
        while not (match := _SCALAR.match(self._text, self._at)):
            if self.peek() in (b",", b":", b"]", b"}"):
                raise self._unexpected("a value")
            self._require_more()
        self._at = match.end()
        return match[0]

    def _take(self, punctuation: bytes) -> None:
        if self.peek() != punctuation:
            raise self._unexpected(f"'{punctuation.decode()}'")
        self._at += 1

    def _unexpected(self, expected: str) -> UsageError:
        if not self.peek():
            return faults.truncated(self._path)
        return faults.malformed(self._path, self._text, f"expected {expected}")

    def _require_more(self) -> None:
        if len(self._text) - self._at > LARGEST_VALUE:
            limit = f"{LARGEST_VALUE // 10**6} MB"
            raise UsageError(f"{self._path}: it is too large: a single value in it is over {limit}")
        if not self._read_more():
            raise faults.conflicted(self._path, self._text) or faults.truncated(self._path)

    def _read_more(self) -> bool:
        """At least double the unread text, so that scanning a long value again and again stays linear."""
        parts = [self._text[self._at :]]
        added = 0
        for chunk in self._chunks:
            parts.append(chunk)
            added += len(chunk)
            if added > min(len(parts[0]), LARGEST_VALUE - len(parts[0])):
                break
        if added:
            self._text, self._at = b"".join(parts), 0
        return added > 0


def _match(pattern: re.Pattern[bytes], text: bytes, at: int) -> re.Match[bytes]:
    match = pattern.match(text, at)
    assert match, "the pattern also matches nothing"
    return match
