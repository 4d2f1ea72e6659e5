"""Turns one rank's analysed trace into a run, by way of the events that every source emits."""

from collections import defaultdict
from collections.abc import Iterator

from syncbench._events import Event, SiteKey, StepBegin, StepEnd, Wait
from syncbench._model.activity import TracedStep
from syncbench._record.fold import Fold
from syncbench._record.result import Environment, Run
from syncbench._record.steps import LISTED_TRACE_STEPS
from syncbench._traces.analysis import Analysis
from syncbench._traces.frames import publishable
from syncbench._traces.stalls import steady_stalls

_NOTABLE_SHARE = 0.05


def rank_run(analysis: Analysis, *, name: str, variant: str) -> Run:
    steps, basis = analysis.steps.steps, analysis.steps.basis
    # A profiler's schedule usually skips the cold steps, so a first step that is not number 0 is warm.
    warmed_up = basis is None or (basis == "marked" and steps[0].name != "0")
    fold = Fold(warmed_up=warmed_up)
    by_step: defaultdict[SiteKey, dict[int, int]] = defaultdict(dict)
    for event, step in _events(analysis):
        fold.add(event)
        if isinstance(event, Wait) and step and basis:
            counts, number = by_step[event.sync.key], int(step.name)
            if number in counts or len(counts) < LISTED_TRACE_STEPS:
                counts[number] = counts.get(number, 0) + 1
    run = fold.run(name=name, variant=variant, source="trace")
    for site in run.sites:
        site.by_step = by_step[site.key]
        site.blocked_us = site.blocked_us and round(site.blocked_us, 3)
    trace = analysis.trace
    run.step_basis = basis
    run.stalls = steady_stalls(analysis, warmed_up=warmed_up)
    run.times = analysis.times()
    run.used_device = len(trace.calls) > 0 or len(trace.work) > 0
    run.environment = Environment(gpu=trace.gpu and publishable(trace.gpu))
    run.notes = list(_notes(analysis, run))
    return run


def _events(analysis: Analysis) -> Iterator[tuple[Event, TracedStep | None]]:
    """Each with the step that it lies in. A trace that marks no steps is one step."""
    waits = [
        (wait.start_us, Wait(sync=sync, scope=wait.scope, thread=wait.thread, blocked_us=wait.blocked_us))
        for wait, sync in reversed(analysis.syncs)
    ]
    basis = analysis.steps.basis or "marked"
    for step in analysis.steps.steps or [TracedStep("1", 0.0, float("inf"))]:
        while waits and waits[-1][0] < step.start_us:
            yield waits.pop()[1], None
        yield StepBegin(basis=basis), step
        while waits and waits[-1][0] < step.end_us:
            yield waits.pop()[1], step
        yield StepEnd(basis=basis), step
    yield from ((wait, None) for _, wait in reversed(waits))


def _notes(analysis: Analysis, run: Run) -> Iterator[str]:
    trace = analysis.trace
    if trace.unusable_events:
        yield f"Events with missing or senseless fields were left out: {trace.unusable_events:,}."
    if not len(trace.calls):
        yield (
            "The trace holds no calls to a GPU, so it cannot show syncs. "
            "Record it on a GPU, with `ProfilerActivity.CUDA` among the profiler's activities."
        )
        return
    if analysis.lacks_kernels or not len(trace.work):
        yield "The trace holds no kernels, so the GPU's idle time and the gain from a fix are unknown."
    elif run.times and run.times.gpu_idle_us:
        share = analysis.idle_inside_graphs_us() / run.times.gpu_idle_us
        if share > _NOTABLE_SHARE:
            yield "Some of the GPU's idle time lies inside graph launches, where the host is not the cause."
    if run.sites:
        yield _note_on_stacks(analysis, run)
    if analysis.steps.basis == "update":
        yield "The trace marks no steps, so each optimizer update ends one."
    if analysis.steps.basis is None:
        mark = "Call the profiler's `step()`" if trace.is_kineto else 'Open an NVTX range such as "step 1"'
        yield f"The trace marks no steps, so all of it counts as one. {mark} in each iteration."


def _note_on_stacks(analysis: Analysis, run: Run) -> str:
    if any(site.file for site in run.sites):
        return "A trace names a site's function. Its line is usually that function's first, not the call's."
    if analysis.trace.is_kineto:
        return (
            "The trace holds no Python stacks, so sites are named by operator and annotation. "
            "For source functions, record with `torch.profiler.profile(with_stack=True)`."
        )
    return (
        "Nsight Systems exports give operators only under `torch.autograd.profiler.emit_nvtx()`, and no "
        "Python stacks. For source functions, record with `torch.profiler.profile(with_stack=True)`."
    )
