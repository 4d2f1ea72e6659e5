"""The timelines of a subject's runs, made fit to draw."""

from collections.abc import Sequence

from msgspec.structs import replace

from syncbench._record.result import Run, Span, Timeline
from syncbench._render import origin
from syncbench._render.blocks import Lanes
from syncbench._render.subjects import Subject, side_name
from syncbench._render.view import gain


def lanes(subject: Subject) -> Lanes | None:
    def name(run: Run) -> str:
        return side_name(run) if len(subject.runs) > 1 else f"rank {run.ranks[0].rank}" if run.ranks else ""

    if subject.form == "comparison" and not gain.has_step_times(subject):
        return None
    timed = [(run, _drawable(run.timeline)) for run in subject.runs if run.timeline]
    if not any(Lanes.end_of(timeline) > 0 for _, timeline in timed):
        return None
    where_from = f"times {origin.of_times([run for run, _ in timed])}"
    return Lanes(where_from, [(name(run), timeline) for run, timeline in timed])


def one_pass(subject: Subject) -> Lanes | None:
    """A pass of each side of a comparison: one that the change is in, or else a step of each timeline."""
    runs, change = (subject.runs[0], subject.runs[-1]), subject.time_change
    if gain.is_untimed(subject):
        return None
    if change and change.before and change.after:
        found = [side.timeline and _drawable(side.timeline) for side in (change.before, change.after)]
    else:
        found = [run.timeline and _middle_step(_drawable(run.timeline)) for run in runs]
    named = [
        (side_name(run), each) for run, each in zip(runs, found, strict=True) if each and each.host_end_us > 0
    ]
    return Lanes(f"times {origin.of_times(runs)}", named) if len(named) == len(runs) else None


def _middle_step(timeline: Timeline) -> Timeline | None:
    if not timeline.steps:
        return None
    step = timeline.steps[len(timeline.steps) // 2]

    def inside(spans: Sequence[Span]) -> list[Span]:
        moved = (
            Span(s.start_us - step.start_us, min(s.end_us, step.end_us) - step.start_us, s.label)
            for s in spans
        )
        return list(moved)

    length_us = step.end_us - step.start_us
    return _drawable(
        Timeline(host_end_us=length_us, waits=inside(timeline.waits), device=inside(timeline.device))
    )


def _drawable(timeline: Timeline) -> Timeline:
    """A wait may have begun before time 0, and an edited file may hold anything."""

    def from_zero(spans: Sequence[Span]) -> list[Span]:
        kept = (span for span in spans if span.end_us >= max(span.start_us, 0))
        return [Span(max(span.start_us, 0), span.end_us, span.label) for span in kept]

    drawable = replace(timeline, waits=from_zero(timeline.waits), device=from_zero(timeline.device))
    end_us = Lanes.end_of(drawable)
    return replace(drawable, steps=[step for step in timeline.steps if 0 <= step.end_us <= end_us * 1.001])
