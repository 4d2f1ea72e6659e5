"""Modelled times for a simulated run, from the events of a few of its steps."""

from collections.abc import Sequence
from statistics import fmean

from syncbench._events import Event, Launch, StepBegin, StepEnd, Wait
from syncbench._model.gpus import GpuProfile, gpu_profile
from syncbench._model.replay import Replay, replay
from syncbench._model.simulated import SimulatedProgram, main_thread
from syncbench._model.timeline import STEPS_SHOWN, Interval, label, timeline, union
from syncbench._model.what_if import Stretch, WhatIf, left_out_note
from syncbench._record.result import Run, Site, Span, SweepPoint, Timeline, Times

SWEEP_US = tuple(1000.0 * ms for ms in (0, 0.3, 1, 3, 10, 30, 60, 100, 150, 200, 260, 330))
_SWEPT_EVENTS = 1000
"""A sweep takes no further steps once it has this many events, since it replays them for each point."""
_LARGE_UPLOAD_BYTES = 1 << 20
_UPLOAD_DOUBT = "it needs pinned memory: a large upload from pageable memory blocks even without its sync"


def add_estimates(run: Run, events: Sequence[Event], gpu: GpuProfile | str | None) -> None:
    """Fill in the times, the timeline and the savings. A site that `events` lack gets no figures."""
    profile = gpu if isinstance(gpu, GpuProfile) else gpu_profile(gpu)
    run.environment.gpu = profile.name
    events = _whole_steps(events)
    if not any(isinstance(event, Launch | Wait) for event in events):
        return
    program, stretch = _steady_program(events, profile)
    what_if = WhatIf(program, stretch)
    run.timeline = _timeline(program, what_if.baseline)
    _add_savings(run, what_if, stretch, events)
    if not program.step_ends:
        run.note_on_times("The run has no steps, so time saved is for all that was modelled, not per step.")
        return
    step_us = stretch.step_us(what_if.baseline)
    work = _work(program, what_if.baseline, range(stretch.first, len(program.calls)))
    busy_us = min(sum(end - start for start, end in union(work)) / stretch.steps, step_us)
    is_case = any(isinstance(event, StepBegin) for event in events)
    run.times = Times(
        call_us=_call_us(_program_for_calls(events, profile)) if is_case else None,
        step_us=round(step_us, 3),
        wall_us=round(step_us * run.steps, 3),
        gpu_busy_us=round(busy_us * run.steps, 3),
        gpu_idle_us=round((step_us - busy_us) * run.steps, 3),
    )
    if stretch.steps < run.steps and not is_case:
        run.note_on_times(
            f"Times are modelled on {stretch.steps} of the {run.steps} steps and scaled to the run. "
            "Set-up is not in them, and a site that did not sync in those steps has no times."
        )


def add_sweep(run: Run, events: Sequence[Event], gpu: GpuProfile | str | None) -> None:
    """Time a case's steps again, with other amounts of device work queued before each call."""
    profile = gpu if isinstance(gpu, GpuProfile) else gpu_profile(gpu)
    queued = Launch(name="queued work", device_us=0, thread=main_thread(events))
    steps: list[Event] = []
    for call in _calls(events):
        if len(steps) < _SWEPT_EVENTS:
            steps += [queued, *call]
    if not steps:
        return
    program, stretch = _steady_program(steps, profile)
    timed_calls = _program_for_calls(steps, profile)
    queued_work = [
        work
        for each in (program, timed_calls)
        for begin in each.step_begins
        if (work := each.calls[begin - 1].work)
    ]
    run.sweep = []
    for queued_us in SWEEP_US:
        for work in queued_work:
            work.device_us = queued_us
        step_us = round(stretch.step_us(replay(program)), 3)
        run.sweep.append(SweepPoint(queued_us=queued_us, call_us=_call_us(timed_calls), step_us=step_us))


def _whole_steps(events: Sequence[Event]) -> Sequence[Event]:
    ends = [index for index, event in enumerate(events) if isinstance(event, StepEnd)]
    return events[: ends[-1] + 1] if ends else events


def _calls(events: Sequence[Event]) -> list[Sequence[Event]]:
    """The events from each StepBegin to its StepEnd, which leaves out the work queued before the call."""
    calls, begin = [], None
    for index, event in enumerate(events):
        if isinstance(event, StepBegin):
            begin = index
        elif isinstance(event, StepEnd) and begin is not None:
            calls.append(events[begin : index + 1])
            begin = None
    return calls


def _steady_program(events: Sequence[Event], gpu: GpuProfile) -> tuple[SimulatedProgram, Stretch]:
    """The steps twice over. The second round counts, since it finds the queue as a long run would."""
    program = SimulatedProgram(gpu, main_thread(events))
    program.extend(events)
    if not program.step_ends:
        return program, Stretch(first=1, steps=1)
    stretch = Stretch(first=len(program.calls), steps=len(program.step_ends))
    program.extend(events)
    return program, stretch


def _program_for_calls(events: Sequence[Event], gpu: GpuProfile) -> SimulatedProgram:
    # With no sync to hold it back, the host runs ahead until the launch queue is full. That
    # stall belongs to the loop and not to the call, so such calls are timed one by one.
    runs_ahead = not any(isinstance(event, Wait) for event in events)
    program = SimulatedProgram(gpu, main_thread(events))
    program.extend([*events, *events], drain_after_steps=runs_ahead)
    return program


def _call_us(program: SimulatedProgram) -> float:
    host_end_us = replay(program).host_end_us
    calls = list(zip(program.step_begins, program.step_ends, strict=True))
    return round(fmean(host_end_us[end] - host_end_us[begin] for begin, end in calls[len(calls) // 2 :]), 3)


def _add_savings(run: Run, what_if: WhatIf, stretch: Stretch, events: Sequence[Event]) -> None:
    seen, tried = what_if.sites, set(what_if.affordable_sites())
    large_uploads = {
        event.sync.key
        for event in events
        if isinstance(event, Wait) and event.sync.kind == "upload" and event.nbytes > _LARGE_UPLOAD_BYTES
    }
    for site in run.sites:
        if waits_us := what_if.waits_us(site.key):
            site.blocked_us = round(fmean(waits_us) * site.count, 3)
        if site.key in tried:
            site.saving = saving = what_if.without([site.key])
            weight = _weight(site, run, len(waits_us) / stretch.steps)
            saving.per_step_us = round(saving.per_step_us * weight, 3)
            saving.doubt = _UPLOAD_DOUBT if site.key in large_uploads else None
    if seen:
        run.saving = what_if.without(seen)
        run.saving.doubt = _UPLOAD_DOUBT if large_uploads else None
    if len(tried) < len(seen):
        run.note_on_times(left_out_note(len(tried), len(seen)))


def _weight(site: Site, run: Run, modelled_per_step: float) -> float:
    """A site that fires now and then weighs less in the run than in a few steps that happen to hold it."""
    if site.per_step or not run.steps:
        return 1.0
    return min(site.count / max(len(run.ranks), 1) / run.steps / modelled_per_step, 1.0)


def _work(program: SimulatedProgram, times: Replay, calls: range) -> list[Interval]:
    return [
        (times.device_end_us[index] - work.device_us, times.device_end_us[index])
        for index in calls
        if (work := program.calls[index].work)
    ]


def _timeline(program: SimulatedProgram, times: Replay) -> Timeline:
    step_ends = program.step_ends[: min(STEPS_SHOWN, len(program.step_ends) // 2)]
    shown = range(step_ends[-1] + 1 if step_ends else len(program.calls))
    host_end_us = times.host_end_us
    waits = [
        Span(host_end_us[index] - times.blocked_us[index], host_end_us[index], label(sync))
        for index in shown
        if (sync := program.calls[index].sync)
    ]
    edges_us = [0.0, *(host_end_us[index] for index in step_ends)]
    steps = [Span(edges_us[step - 1], edges_us[step], f"step {step}") for step in range(1, len(edges_us))]
    return timeline(max(host_end_us[: len(shown)]), waits, _work(program, times, shown), steps)
