"""One rank's trace with its syncs, steps and times worked out."""

import statistics
from dataclasses import dataclass

import numpy as np

from syncbench._events import Sync
from syncbench._record.result import Times
from syncbench._traces.attribution import attribute
from syncbench._traces.steps import Steps, find_steps
from syncbench._traces.tables import SpanKind, Trace, WorkKind, busy_us, ends
from syncbench._traces.waits import CallRoles, TracedWait, find_waits, last_unfollowed_device_sync


@dataclass(frozen=True, slots=True, kw_only=True)
class Analysis:
    trace: Trace
    roles: CallRoles
    syncs: list[tuple[TracedWait, Sync]]
    """In order of time."""
    closing_syncs: list[TracedWait]
    steps: Steps
    start_us: float
    """These leave out Python frames, which reach from before the profiler's start to after its stop."""
    host_end_us: float
    end_us: float

    def times(self) -> Times:
        work = self.trace.work
        wall_us = self.end_us - self.start_us
        busy = busy_us(work["start"], ends(work)) if len(work) else None
        lengths = [step.end_us - step.start_us for step in self.steps.steps]
        closing = [wait.blocked_us for wait in self.closing_syncs]
        return Times(
            step_us=round(statistics.median(lengths), 3) if lengths else None,
            wall_us=round(wall_us, 3),
            gpu_busy_us=None if busy is None else round(busy, 3),
            gpu_idle_us=None if busy is None or self.lacks_kernels else round(max(wall_us - busy, 0.0), 3),
            closing_sync_us=round(sum(closing), 3) if closing else None,
        )

    @property
    def lacks_kernels(self) -> bool:
        """The program launched kernels, but the profiler did not record them."""
        has_kernels = (self.trace.work["kind"] == WorkKind.KERNEL).any()
        return bool(not has_kernels and self.roles.among("launch", "graph_launch").any())

    def idle_inside_graphs_us(self) -> float:
        """The time between the kernels of graph launches in which nothing else ran."""
        work = self.trace.work
        graphs = self.trace.calls["correlation"][self.roles.among("graph_launch")]
        members = np.flatnonzero(np.isin(work["correlation"], graphs[graphs > 0]))
        if not len(members):
            return 0.0
        stops = ends(work)
        _, graph = np.unique(work["correlation"][members], return_inverse=True)
        graph_ends = np.zeros(graph.max() + 1)
        np.maximum.at(graph_ends, graph, stops[members])
        stretched = stops.copy()
        stretched[members] = graph_ends[graph]
        return busy_us(work["start"], stretched) - busy_us(work["start"], stops)


def analyse(trace: Trace) -> Analysis:
    roles = CallRoles(trace)
    waits = find_waits(trace, roles)
    presumed_closing = last_unfollowed_device_sync(trace, roles, waits) if trace.is_kineto else None
    syncs, closing_syncs = [], []
    for wait, cause in zip(waits, attribute(trace, waits), strict=True):
        if cause.stops_profiler or (wait is presumed_closing and not cause.has_frames):
            closing_syncs.append(wait)
        else:
            syncs.append((wait, cause.sync))
    is_timed = trace.spans["kind"] != SpanKind.FRAME
    starts = (trace.calls["start"], trace.work["start"], trace.spans["start"][is_timed])
    start_us = float(min((column[0] for column in starts if len(column)), default=0.0))
    host_end_us = float(
        max(ends(trace.calls).max(initial=start_us), ends(trace.spans)[is_timed].max(initial=0))
    )
    return Analysis(
        trace=trace,
        roles=roles,
        syncs=syncs,
        closing_syncs=closing_syncs,
        steps=find_steps(trace),
        start_us=start_us,
        host_end_us=host_end_us,
        end_us=float(ends(trace.work).max(initial=host_end_us)),
    )
