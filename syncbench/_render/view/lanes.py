"""The timelines of a subject's runs, made fit to draw."""

from collections.abc import Sequence

from msgspec.structs import replace

from syncbench._record.result import Run, Span, Timeline
from syncbench._render import origin
from syncbench._render.blocks import Lanes
from syncbench._render.subjects import Subject, side_name


def lanes(subject: Subject) -> Lanes | None:
    def name(run: Run) -> str:
        return side_name(run) if len(subject.runs) > 1 else f"rank {run.ranks[0].rank}" if run.ranks else ""

    timed = [(run, _drawable(run.timeline)) for run in subject.runs if run.timeline]
    if not any(Lanes.end_of(timeline) > 0 for _, timeline in timed):
        return None
    where_from = f"times {origin.of_times([run for run, _ in timed])}"
    return Lanes(where_from, [(name(run), timeline) for run, timeline in timed])


def _drawable(timeline: Timeline) -> Timeline:
    """A wait may have begun before time 0, and an edited file may hold anything."""

    def from_zero(spans: Sequence[Span]) -> list[Span]:
        kept = (span for span in spans if span.end_us >= max(span.start_us, 0))
        return [Span(max(span.start_us, 0), span.end_us, span.label) for span in kept]

    drawable = replace(timeline, waits=from_zero(timeline.waits), device=from_zero(timeline.device))
    end_us = Lanes.end_of(drawable)
    return replace(drawable, steps=[step for step in timeline.steps if 0 <= step.end_us <= end_us * 1.001])
