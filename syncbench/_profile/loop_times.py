"""Modelled times for each loop of a simulated run."""

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from syncbench._events import Event, Wait
from syncbench._record.result import Run, SourceLoop


def add_loop_times(
    run: Run, windows: Mapping[str, Sequence[Event]], estimate: Callable[[Run, Sequence[Event]], None]
) -> None:
    """`windows` holds a few passes of some loops, by id. `estimate` is given them as a run's steps."""
    for pace in (pace for site in run.sites for pace in site.paces):
        pace.saving = None
    for loop in run.loops:
        loop.pass_us = loop.saving = None
        if events := windows.get(loop.id):
            _model(run, loop, events, estimate)
    for loop in reversed(run.loops):  # inner ones first
        inner = [each for each in run.loops if each.parent == loop.id]
        if loop.pass_us is None and inner and all(each.pass_us is not None for each in inner):
            loop.pass_us = round(sum((each.pass_us or 0) * each.passes for each in inner) / loop.passes, 3)


def _model(
    run: Run, loop: SourceLoop, events: Sequence[Event], estimate: Callable[[Run, Sequence[Event]], None]
) -> None:
    own = run.sites_in(loop)
    seen = {event.sync.key for event in events if isinstance(event, Wait)}
    if sum(pace.total for site, pace in own if site.key not in seen) > run.syncs_in(loop) / 2:
        return  # most of its syncs are in passes of another kind
    sites = [replace(site, count=pace.count, per_step=pace.per_pass, saving=None) for site, pace in own]
    as_steps = Run(
        name=run.name, variant=run.variant, source=run.source, steps=loop.passes, sites=sites, checks=[]
    )
    estimate(as_steps, events)
    loop.pass_us = as_steps.times.step_us if as_steps.times else None
    loop.saving = as_steps.saving if own else None
    for (_, pace), modelled in zip(own, sites, strict=True):
        pace.saving = modelled.saving
