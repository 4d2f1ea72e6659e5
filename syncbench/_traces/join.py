"""Gives a run that was counted on a GPU the times from a second pass under the profiler."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from syncbench._events import SiteKey, Sync
from syncbench._inputs.content import LARGEST_TRACE
from syncbench._model.traced import add_what_if, measured_timeline
from syncbench._record.result import Run
from syncbench._traces.analysis import Analysis, analyse
from syncbench._traces.kineto import read_kineto
from syncbench._traces.steps import Steps, ranges_named
from syncbench._traces.window import window

_STEP_RANGE = re.compile(r"step \d+")


def add_measurements(run: Run, trace_path: Path, counted_steps: Sequence[Sequence[Sync]]) -> None:
    """Fill in blocked times and the timeline.

    `counted_steps` holds each step's syncs in order. In the trace, each step is a range named "step N".
    """
    analysis = analyse(read_kineto(trace_path, LARGEST_TRACE))
    if not len(analysis.trace.calls):
        run.notes.append(
            "The profiler saw no calls to the GPU, so there are no blocked times and no timeline."
        )
        return
    analysis = replace(analysis, steps=Steps(ranges_named(analysis.trace, _STEP_RANGE), "marked"))
    analysis, unmatched = _with_counted_syncs(analysis, counted_steps)
    unknown = {sync.key for number in unmatched for sync in counted_steps[number]}
    blocked_us: defaultdict[SiteKey, float] = defaultdict(float)
    for wait, sync in analysis.syncs:
        blocked_us[sync.key] += wait.blocked_us
    for site in run.sites:
        is_known = site.key in blocked_us and site.key not in unknown
        site.blocked_us = round(blocked_us[site.key], 3) if is_known else None
    if unmatched:
        run.timeline = measured_timeline(window(analysis))
        run.notes.append(
            f"In {len(unmatched)} of {len(counted_steps)} steps the profiler saw another number of waits "
            "than were counted, so the sites that fire in them have no blocked time."
        )
    else:
        add_what_if(run, [window(analysis)])


def _with_counted_syncs(
    analysis: Analysis, counted_steps: Sequence[Sequence[Sync]]
) -> tuple[Analysis, list[int]]:
    """Pair the waits by their order. Also gives the indices of the steps in which that cannot be done."""
    steps = analysis.steps.steps
    if len(steps) != len(counted_steps):
        return analysis, list(range(len(counted_steps)))
    # A step's own last device sync can look like the profiler's, if the profiler's went unrecorded.
    misjudged = [wait for wait in analysis.closing_syncs if steps and wait.start_us < steps[-1].end_us]
    traced = [*analysis.syncs, *((wait, Sync("explicit", None, None)) for wait in misjudged)]
    traced.sort(key=lambda pair: pair[0].start_us)
    starts = [wait.start_us for wait, _ in traced]
    syncs, unmatched = [], []
    for number, (step, counted) in enumerate(zip(steps, counted_steps, strict=True)):
        inside = traced[bisect_left(starts, step.start_us) : bisect_left(starts, step.end_us)]
        if len(inside) == len(counted):
            syncs += [(wait, sync) for (wait, _), sync in zip(inside, counted, strict=True)]
        else:
            syncs += inside
            unmatched.append(number)
    closing = [wait for wait in analysis.closing_syncs if wait not in misjudged]
    return replace(analysis, syncs=syncs, closing_syncs=closing), unmatched
