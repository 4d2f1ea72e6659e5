"""One rank's trace as packed tables, about 40 bytes to an event, whichever profiler wrote it."""

import re
import struct
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from syncbench._model.activity import Stream

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")

Table = NDArray[np.void]
"""Its rows are sorted by `start`, and have a `duration`. Names and threads are indices."""

UNKNOWN = -1
_LATEST_START_US = 2.0**61
_LONGEST_DURATION_US = 1e13
"""Months. A profiler gives such a length to an event whose end it missed."""

_BACKWARD_NODE = re.compile(r"autograd::engine::evaluate_function|torch::autograd::|\w+Backward\d*$")


class SpanKind(IntEnum):
    OPERATOR = 0
    BACKWARD_NODE = 1
    ANNOTATION = 2
    FRAME = 3


class WorkKind(IntEnum):
    KERNEL = 0
    COPY = 1
    MEMSET = 2


class Awaited(NamedTuple):
    """What a sync or a stream's wait was for, in the few traces that say."""

    stream: Stream | None = None
    event_stream: Stream | None = None
    event_record: int | None = None


@dataclass(slots=True, kw_only=True)
class Trace:
    """Times are microseconds from the first event."""

    calls: Table
    work: Table
    spans: Table
    """Operators, annotations and Python frames."""
    names: list[str]
    awaited: dict[int, Awaited]
    """By correlation."""
    unusable_events: int
    is_kineto: bool
    rank: int | None = None
    gpu: str | None = None


class Memo(dict[_Key, _Value], Generic[_Key, _Value]):
    """Works out each value once. A hit costs one subscript, which matters when there are millions."""

    def __init__(self, compute: Callable[[_Key], _Value]) -> None:
        self._compute = compute

    def __missing__(self, key: _Key) -> _Value:
        value = self[key] = self._compute(key)
        return value


class Rows:
    """A table that grows by `rows.data += rows.pack(...)`."""

    def __init__(self, **columns: str) -> None:
        columns = {"start": "d", "duration": "d", **columns}
        self.data = bytearray()
        self.pack = struct.Struct("=" + "".join(columns.values())).pack
        self._type = np.dtype(list(columns.items()))

    def take(self) -> Table:
        """Leaves no rows behind, so that they are freed once they are sorted."""
        table, self.data = np.frombuffer(self.data, self._type), bytearray()
        return table


class TraceBuilder:
    def __init__(self) -> None:
        self.calls = Rows(thread="i", name="i", correlation="q", hip_copy_kind="b")
        self.work = Rows(name="i", kind="b", device="q", stream="q", correlation="q", nbytes="q")
        self.spans = Rows(thread="i", name="i", kind="b", sequence="q", call_stack="i")
        self.names: Memo[str, int] = Memo(lambda _: len(self.names))
        self.threads: Memo[Hashable, int] = Memo(lambda _: len(self.threads))
        self.awaited: dict[int, Awaited] = {}
        self.unusable_events = 0

    def build(self, *, is_kineto: bool) -> Trace:
        calls, work, spans = self._sorted(self.calls), self._sorted(self.work), self._sorted(self.spans)
        origin = min((table["start"][0] for table in (calls, work, spans) if len(table)), default=0.0)
        for table in (calls, work, spans):
            table["start"] -= origin  # before any sum: a float holds a date to only a quarter microsecond
            table["duration"] = np.maximum(table["duration"], 0.0)
        return Trace(
            calls=calls,
            work=work,
            spans=spans,
            names=list(self.names),
            awaited=self.awaited,
            unusable_events=self.unusable_events,
            is_kineto=is_kineto,
        )

    def _sorted(self, rows: Rows) -> Table:
        table = rows.take()
        is_usable = (np.abs(table["start"]) < _LATEST_START_US) & (table["duration"] < _LONGEST_DURATION_US)
        usable = np.flatnonzero(is_usable)
        self.unusable_events += len(table) - len(usable)
        return table.take(usable[np.argsort(table["start"][usable], kind="stable")])


def operator_kind(name: str) -> SpanKind:
    return SpanKind.BACKWARD_NODE if _BACKWARD_NODE.match(name) else SpanKind.OPERATOR


def ends(table: Table) -> NDArray[np.float64]:
    stops: NDArray[np.float64] = table["start"] + table["duration"]
    return stops


def busy_us(starts: NDArray[np.float64], stops: NDArray[np.float64]) -> float:
    """The length of the union of intervals that are sorted by start."""
    covered_to = np.concatenate(([-np.inf], np.maximum.accumulate(stops)[:-1]))
    return float(np.maximum(stops - np.maximum(starts, covered_to), 0.0).sum())
