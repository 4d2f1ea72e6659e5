"""Unpacks a bounded part of a trace into the objects that the queue model replays."""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from syncbench._model.activity import Activity, Call, SyncPoint, Work
from syncbench._traces.analysis import Analysis
from syncbench._traces.api_calls import direction_in, plain_name
from syncbench._traces.tables import UNKNOWN, Awaited, Memo, SpanKind, Table, Trace
from syncbench._traces.waits import ROLES

MOST_STEPS = 10
MOST_CALLS = 120_000

_WORK_PER_CALL = 2
"""A graph launch is one call with any amount of work, so work has its own bound."""
_WORK_KINDS: tuple[Literal["kernel", "copy", "memset"], ...] = ("kernel", "copy", "memset")
_NOTHING_AWAITED = Awaited()


def window(analysis: Analysis, most_calls: int = MOST_CALLS, *, with_warm_up: bool = False) -> Activity:
    """`with_warm_up` asks for what precedes the steps as well, if that fits, and for nothing after them."""
    trace = analysis.trace
    rows = np.flatnonzero(~analysis.roles.among("other"))
    start_us, stop_us = _bounds(analysis, trace.calls[rows], most_calls)
    starts = trace.calls["start"][rows]
    if with_warm_up:
        stop_us = min(stop_us, analysis.steps.steps[-1].end_us)
        start_us = analysis.start_us if np.searchsorted(starts, stop_us) <= most_calls else start_us
    rows = rows[(starts >= start_us) & (starts < stop_us)]
    calls = dict(zip(rows.tolist(), _calls(analysis, rows), strict=True))
    closing = [calls[wait.rows[-1]] for wait in analysis.closing_syncs if wait.rows[-1] in calls]
    last_call_us = max((call.end_us for call in calls.values()), default=start_us)
    return Activity(
        calls=list(calls.values()),
        work=_work(trace, trace.calls[rows], start_us, stop_us)[: _WORK_PER_CALL * most_calls],
        syncs=[
            SyncPoint(sync, wait.scope, tuple(calls[row] for row in wait.rows))
            for wait, sync in analysis.syncs
            if all(row in calls for row in wait.rows)
        ],
        closing_sync=closing[-1] if closing else None,
        steps=[step for step in analysis.steps.steps if step.start_us < stop_us],
        backward_threads=_backward_threads(trace),
        start_us=start_us,
        host_end_us=max(min(analysis.host_end_us, stop_us), last_call_us),
        is_rocm=any(call.name.startswith("hip") for call in calls.values()),
        is_whole=stop_us == math.inf,
    )


def _bounds(analysis: Analysis, calls: Table, most_calls: int) -> tuple[float, float]:
    """All of the trace if it fits. Otherwise whole steps from the first, if even one of them fits."""
    steps, work = analysis.steps.steps, analysis.trace.work
    limits = ((calls["start"], most_calls), (work["start"], _WORK_PER_CALL * most_calls))
    if len(steps) <= MOST_STEPS and all(len(starts) <= most for starts, most in limits):
        return analysis.start_us, math.inf
    start_us = max(steps[0].start_us, analysis.start_us) if steps else analysis.start_us
    stop_us = analysis.end_us
    for starts, most in limits:
        first_left_out = int(np.searchsorted(starts, start_us)) + most
        if first_left_out < len(starts):
            stop_us = min(stop_us, float(starts[first_left_out]))
    return start_us, max(
        (step.end_us for step in steps[:MOST_STEPS] if step.end_us <= stop_us), default=stop_us
    )


def _calls(analysis: Analysis, rows: NDArray[np.intp]) -> list[Call]:
    trace = analysis.trace
    names = Memo[int, str](lambda name: plain_name(trace.names[name]))
    return [
        Call(
            names[name],
            ROLES[role],
            thread,
            start,
            start + duration,
            _known(correlation),
            *trace.awaited.get(correlation, _NOTHING_AWAITED),
        )
        for (start, duration, thread, name, correlation, _), role in zip(
            trace.calls[rows].tolist(), analysis.roles.codes[rows].tolist(), strict=True
        )
    ]


def _work(trace: Trace, calls: Table, start_us: float, stop_us: float) -> list[Work]:
    """What these calls queued, and what was already queued before them."""
    work = trace.work
    if stop_us < math.inf:
        correlations = calls["correlation"][calls["correlation"] != UNKNOWN]
        is_meanwhile = (work["start"] >= start_us) & (work["start"] < stop_us)
        work = work[is_meanwhile | np.isin(work["correlation"], correlations)]
    unpacked = []
    for start, duration, name, kind, device, stream, correlation, nbytes in work.tolist():
        text = trace.names[name]
        item = Work(
            text, _WORK_KINDS[kind], (device, stream), start, start + duration, _known(correlation), nbytes
        )
        if item.kind == "copy":
            item.direction, item.pageable = direction_in(text), "Pageable" in text
        unpacked.append(item)
    return unpacked


def _known(correlation: int) -> int | None:
    return correlation if correlation > 0 else None


def _backward_threads(trace: Trace) -> frozenset[int]:
    """Autograd runs the nodes of host tensors on the program's own thread, which has other work first."""
    spans = trace.spans[trace.spans["kind"] <= SpanKind.BACKWARD_NODE]
    threads, first_rows = np.unique(spans["thread"], return_index=True)
    first_starts = spans["start"][first_rows]
    nodes = spans[spans["kind"] == SpanKind.BACKWARD_NODE]
    node_threads, first_nodes = np.unique(nodes["thread"], return_index=True)
    starts_with_node = nodes["start"][first_nodes] <= first_starts[np.searchsorted(threads, node_threads)]
    return frozenset(node_threads[starts_with_node].tolist())
