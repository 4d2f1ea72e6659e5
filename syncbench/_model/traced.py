"""The timeline of a trace, as measured, and the model's estimate of what removing its syncs would save."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from statistics import fmean

from syncbench._events import SiteKey
from syncbench._model.activity import Activity, SyncPoint
from syncbench._model.recorded import CHUNK_BYTES, RecordedProgram
from syncbench._model.timeline import STEPS_SHOWN, label, timeline
from syncbench._model.what_if import MOST_REPLAYED_CALLS, Stretch, WhatIf, left_out_note
from syncbench._record.result import Run, Saving, Span, Timeline

_MOST_RANKS = 8


def add_what_if(run: Run, traces: Sequence[Activity], *, steady_from_us: float = 0.0) -> None:
    """Fill in the timeline and the savings, from a trace for each of the run's ranks, in their order.

    What comes before `steady_from_us` is replayed only to fill the queues, as a long run would have.
    """
    run.timeline = next(filter(None, map(measured_timeline, traces)), None)
    places = [place for place, trace in enumerate(traces) if trace.syncs and _has_kernels(trace)]
    if not places:
        return
    longest_first = sorted(places, key=lambda place: -_blocked_us(traces[place].syncs))
    ranks = [_Rank(run, place, traces[place], steady_from_us) for place in longest_first[:_MOST_RANKS]]
    seen = {site for rank in ranks for site in rank.points} & {site.key for site in run.sites}
    effort = MOST_REPLAYED_CALLS // len(ranks)
    tried = {site for rank in ranks for site in rank.what_if.affordable_sites(effort)} & seen
    for site in run.sites:
        if site.key in tried:
            site.saving = _saving(ranks, {site.key})
    run.saving = _saving(ranks, seen) if seen else None

    if len(tried) < len(seen):
        run.note_on_times(left_out_note(len(tried), len(seen)))
    if len(traces) > 1:
        which = "the ranks" if len(ranks) == len(places) else f"the {len(ranks)} ranks that block longest"
        run.note_on_times(f"Time saved is the mean over {which}, each replayed on its own.")
    if not all(rank.trace.is_whole for rank in ranks):
        run.note_on_times(
            "Time saved is estimated on the start of the trace and scaled by the number of syncs. "
            "It is unknown for a site that first syncs later."
        )


def measured_timeline(trace: Activity) -> Timeline | None:
    """The first steps. None without kernels, since an empty lane would show the device as idle."""
    if not _has_kernels(trace):
        return None
    steps = trace.steps[:STEPS_SHOWN]
    start_us = steps[0].start_us if steps else trace.start_us
    end_us = steps[-1].end_us if len(steps) < len(trace.steps) else trace.end_us

    def shown(spans: Iterable[tuple[float, float, str]]) -> list[Span]:
        return [
            Span(max(begin, start_us) - start_us, min(end, end_us) - start_us, name)
            for begin, end, name in spans
            if end > start_us and begin < end_us
        ]

    work = shown((work.start_us, work.end_us, "") for work in trace.work)
    host_end_us = trace.closing_sync.start_us if trace.closing_sync else trace.host_end_us
    return timeline(
        max(min(host_end_us, end_us) - start_us, 0),
        shown(map(_wait_span, trace.syncs)),
        ((span.start_us, span.end_us) for span in work),
        shown((step.start_us, step.end_us, f"step {step.name}") for step in steps),
    )


class _Rank:
    """One trace's what-if, and its reasons for doubt."""

    def __init__(self, run: Run, place: int, trace: Activity, steady_from_us: float) -> None:
        self.trace = trace
        self.points: defaultdict[SiteKey, list[SyncPoint]] = defaultdict(list)
        for point in trace.syncs:
            if point.calls[0].start_us >= steady_from_us:
                self.points[point.sync.key].append(point)
        self._program = RecordedProgram(trace)
        warm_up = (index for call, index in self._program.indexes.items() if call.start_us < steady_from_us)
        self.what_if = WhatIf(self._program, Stretch(first=max(warm_up, default=0) + 1, steps=1))
        rank = run.ranks[place] if run.ranks else None
        self._steps = (rank or run).steps or 1
        self._counts = {site.key: site.ranks.get(rank.rank, 0) if rank else site.count for site in run.sites}

    def points_at(self, sites: Collection[SiteKey]) -> list[SyncPoint]:
        return [point for site in sites for point in self.points.get(site, ())]

    def without(self, wanted: Collection[SiteKey]) -> Saving:
        sites = [site for site in wanted if site in self.points]
        points, saving = self.points_at(sites), self.what_if.without(sites)
        # The model's constant for a sync may exceed what it really took, and no more than that can be won.
        saved_us = min(saving.per_step_us, _blocked_us(points))
        share_replayed = len(points) / max(sum(self._counts.get(site, 0) for site in sites), len(points))
        return Saving(
            per_step_us=saved_us / share_replayed / self._steps,
            moves_to=saving.moves_to,
            moves_to_site=saving.moves_to_site,
            doubt=saving.doubt or self._doubt(sites, points),
        )

    def _doubt(self, sites: Sequence[SiteKey], points: Sequence[SyncPoint]) -> str | None:
        trace, program = self.trace, self._program
        calls = [call for point in points for call in point.calls]
        wall_us, blocked_us = trace.end_us - trace.start_us, _blocked_us(points)
        if (miss_us := abs(self.what_if.baseline.finish_us() - wall_us)) > max(0.03 * wall_us, 100):
            return f"the replay misses this trace's wall time by {miss_us / max(wall_us, 1):.0%}"
        replayed_us = sum(sum(self.what_if.waits_us(site)) for site in sites)
        if abs(replayed_us - blocked_us) > max(0.25 * blocked_us, 100, 25 * len(calls)):
            return "the replay does not reproduce the measured wait"
        if any(call.thread not in program.loop_threads for call in calls):
            return "a side thread waits, and the trace does not show whether the loop waits for that thread"
        if program.last_unlaunched > min(program.indexes[call] for call in calls):
            return "later kernels have no recorded launch, so the replay cannot bring them forward"
        copies = (work for call in calls for work in program.batches.get(call.correlation, ()))
        if trace.is_rocm and any(work.direction == "upload" and work.nbytes > CHUNK_BYTES for work in copies):
            return "it needs pinned memory, and a ROCm trace does not show whether the upload's is"
        return None


def _saving(ranks: Sequence[_Rank], sites: Collection[SiteKey]) -> Saving:
    """Over the ranks that sync there. The one that blocks longest tells where the wait would go."""
    syncing = [rank for rank in ranks if rank.points_at(sites)]
    syncing.sort(key=lambda rank: -_blocked_us(rank.points_at(sites)))
    savings = [rank.without(sites) for rank in syncing]
    return Saving(
        per_step_us=round(fmean(saving.per_step_us for saving in savings), 3),
        moves_to=savings[0].moves_to,
        moves_to_site=savings[0].moves_to_site,
        doubt=next((saving.doubt for saving in savings if saving.doubt), None),
    )


def _wait_span(point: SyncPoint) -> tuple[float, float, str]:
    """Host code may lie between a copy and its sync, so the span goes where most of the wait was."""
    longest = max(point.calls, key=lambda call: call.end_us - call.start_us)
    start_us = longest.start_us if longest is point.calls[0] else longest.end_us - point.blocked_us
    return start_us, start_us + point.blocked_us, label(point.sync)


def _blocked_us(points: Iterable[SyncPoint]) -> float:
    return sum(point.blocked_us for point in points)


def _has_kernels(trace: Activity) -> bool:
    """A program that launched none and only copied lacks none."""
    if any(work.kind == "kernel" for work in trace.work):
        return True
    return bool(trace.work) and not any(call.role in ("launch", "graph_launch") for call in trace.calls)
