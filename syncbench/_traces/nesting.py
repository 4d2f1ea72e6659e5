"""Finds the spans around a moment on a thread.

Time is the only sound link: in traces from 2023 and 2024, "External id" matches unrelated operators.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from syncbench._traces.tables import SpanKind, Trace, ends

_ROUNDING_US = 1.0
"""Older traces round starts and lengths down separately, so a child can outlast its parent by this."""
_DEEPEST = 500


class Interval(NamedTuple):
    thread: int
    start_us: float
    end_us: float


class Span(NamedTuple):
    """A row of a trace's spans."""

    start_us: float
    duration_us: float
    thread: int
    name: int
    kind: int
    sequence: int
    call_stack: int


def enclosing(trace: Trace, intervals: Sequence[Interval]) -> Iterator[tuple[int, list[Span]]]:
    """For each interval, in no set order: its index, and the spans around it from the outermost in."""
    cores = sorted((*_core(interval), index) for index, interval in enumerate(intervals))
    candidates = _candidates(trace, [(thread, start) for thread, start, _, _ in cores])
    following = next(candidates, None)
    open_spans: list[Span] = []
    for thread, start, end, index in cores:
        while following and (following.thread, following.start_us) <= (thread, start):
            open_spans.append(following)
            following = next(candidates, None)
        open_spans = [s for s in open_spans if s.thread == thread and s.start_us + s.duration_us >= start]
        del open_spans[:-_DEEPEST]
        yield index, [span for span in open_spans if span.start_us + span.duration_us >= end]


def _core(interval: Interval) -> Interval:
    """The part of an interval that lies in its parents despite rounding, and not in their neighbours."""
    thread, start, end = interval
    margin = min(_ROUNDING_US, (end - start) / 2)
    return Interval(thread, start + margin, end - margin)


def _candidates(trace: Trace, moments: list[tuple[int, float]]) -> Iterator[Span]:
    """The spans that hold any of the moments' times on a thread that has one. Usually a small share."""
    times = np.sort([time for _, time in moments])
    spans = trace.spans
    holds_one = np.searchsorted(times, spans["start"], "left") < np.searchsorted(times, ends(spans), "right")
    spans = spans[holds_one & np.isin(spans["thread"], list({thread for thread, _ in moments}))]
    # Where an operator and its parent have the same times, only their names tell which is which.
    depths = np.zeros(len(trace.names), np.int64)
    names = sorted(np.unique(spans["name"]).tolist(), key=lambda name: _likely_depth(trace.names[name]))
    depths[names] = np.arange(len(names))
    tie_break = np.where(spans["kind"] == SpanKind.OPERATOR, depths[spans["name"]], 0)
    order = np.lexsort((tie_break, -spans["duration"], spans["start"], spans["thread"]))
    return (Span(*spans[row].item()) for row in order)


def _likely_depth(name: str) -> tuple[bool, bool, str]:
    return name in ("aten::copy_", "aten::_local_scalar_dense"), name.startswith("aten::_"), name
