"""The timeline of a trace, as measured, and the model's estimate of what removing its syncs would save."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from syncbench._model.recorded import CHUNK_BYTES, RecordedProgram
from syncbench._model.timeline import STEPS_SHOWN, label, timeline
from syncbench._model.what_if import MOST_REPLAYED_CALLS, Stretch, WhatIf, left_out_note
from syncbench._record.events import SiteKey
from syncbench._record.result import Run, Saving, Span, Timeline
from syncbench._traces.activity import Activity, SyncPoint

_MOST_RANKS = 8
_MOST_CALLS_IN_ALL_RANKS = 200_000


def measured_timeline(trace: Activity) -> Timeline | None:
    """The first steps. None without kernels, since an empty lane would show the device as idle."""
    if not trace.work:
        return None
    steps = trace.steps[:STEPS_SHOWN]
    start_us = steps[0].start_us if steps else trace.start_us
    end_us = steps[-1].end_us if len(steps) < len(trace.steps) else trace.end_us

    def shown(spans: Iterable[tuple[float, float, str]]) -> list[Span]:
        return [
            Span(max(begin, start_us) - start_us, min(end, end_us) - start_us, name)
            for begin, end, name in spans
            if end >= start_us and begin < end_us
        ]

    waits = (
        (point.calls[-1].end_us - point.blocked_us, point.calls[-1].end_us, label(point.sync))
        for point in trace.syncs
    )
    work = shown((work.start_us, work.end_us, "") for work in trace.work)
    host_end_us = trace.closing_sync.start_us if trace.closing_sync else trace.host_end_us
    return timeline(
        max(min(host_end_us, end_us) - start_us, 0),
        shown(waits),
        ((span.start_us, span.end_us) for span in work),
        shown((step.start_us, step.end_us, step.name) for step in steps),
    )


def add_what_if(run: Run, traces: Sequence[Activity]) -> None:
    """Fill in the timeline and the savings, from one trace for each rank. Measured figures stay as they are."""
    with_kernels = [trace for trace in traces if any(work.kind == "kernel" for work in trace.work)]
    run.timeline = next(filter(None, map(measured_timeline, traces)), None)
    if not with_kernels or not run.sites:
        return
    ranks = [_Rank(trace) for trace in _affordable(with_kernels)]
    seen = {site for rank in ranks for site in rank.points}
    tried = {
        site for rank in ranks for site in rank.what_if.affordable_sites(MOST_REPLAYED_CALLS // len(ranks))
    }
    for site in run.sites:
        if site.key in tried:
            site.saving = _saving(ranks, [site.key])
    if seen:
        run.saving = _saving(ranks, seen)

    if len(tried) < len(seen):
        run.notes.append(left_out_note(len(tried), len(seen)))
    if len(traces) > 1:
        which = "the ranks" if len(ranks) == len(traces) else f"{len(ranks)} of the {len(traces)} ranks"
        run.notes.append(f"Time saved is the mean over {which}, each replayed on its own.")
    if not all(rank.trace.is_whole for rank in ranks):
        run.notes.append("Time saved is estimated from the start of the trace, and unknown for later sites.")


class _Rank:
    """One trace's what-if, and its reasons for doubt."""

    def __init__(self, trace: Activity) -> None:
        self.trace = trace
        self.program = RecordedProgram(trace)
        self.what_if = WhatIf(self.program, Stretch(first=1, steps=len(trace.steps) or 1))
        self.points: defaultdict[SiteKey, list[SyncPoint]] = defaultdict(list)
        for point in trace.syncs:
            self.points[point.sync.key].append(point)

    def blocked_us(self, sites: Iterable[SiteKey]) -> float:
        return sum(point.blocked_us for site in sites for point in self.points.get(site, ()))

    def without(self, sites: Sequence[SiteKey]) -> Saving:
        sites = [site for site in sites if site in self.points]
        saving = self.what_if.without(sites)
        if sites and not saving.doubt:
            saving.doubt = self._doubt(sites)
        return saving

    def _doubt(self, sites: Sequence[SiteKey]) -> str | None:
        trace, program = self.trace, self.program
        calls = [call for site in sites for point in self.points[site] for call in point.calls]
        wall_us, blocked_us = trace.end_us - trace.start_us, self.blocked_us(sites)
        if (miss_us := abs(self.what_if.baseline.finish_us() - wall_us)) > max(0.03 * wall_us, 100):
            return f"the replay misses this trace's wall time by {miss_us / max(wall_us, 1):.0%}"
        replayed_us = sum(sum(self.what_if.waits_us(site)) for site in sites)
        if abs(replayed_us - blocked_us) > max(0.25 * blocked_us, 100, 25 * len(calls)):
            return "the replay does not reproduce the measured wait"
        if any(call.thread not in program.loop_threads for call in calls):
            return "a side thread waits, and the trace does not show whether the loop waits for that thread"
        copies = (work for call in calls for work in program.batches.get(call.correlation, ()))
        if trace.is_rocm and any(work.direction == "upload" and work.nbytes > CHUNK_BYTES for work in copies):
            return "it needs pinned memory, and a ROCm trace does not show whether the upload's is"
        return None


def _affordable(traces: Sequence[Activity]) -> list[Activity]:
    """Those that block longest."""
    chosen: list[Activity] = []
    for trace in sorted(traces, key=lambda trace: -sum(point.blocked_us for point in trace.syncs)):
        if len(chosen) < _MOST_RANKS and sum(len(each.calls) for each in chosen) < _MOST_CALLS_IN_ALL_RANKS:
            chosen.append(trace)
    return chosen


def _saving(ranks: Sequence[_Rank], sites: Iterable[SiteKey]) -> Saving:
    """The rank that blocks longest at these sites tells where the wait would go."""
    sites = list(sites)
    savings = [rank.without(sites) for rank in sorted(ranks, key=lambda rank: -rank.blocked_us(sites))]
    return Saving(
        per_step_us=round(fmean(saving.per_step_us for saving in savings), 3),
        moves_to=savings[0].moves_to,
        doubt=next((saving.doubt for saving in savings if saving.doubt), None),
    )
