"""The plots of a result. Only a case's curves need matplotlib, which is slow to import."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from syncbench._render.folder import plot_signature
from syncbench._render.plots import bars, overview, pull_request, timeline
from syncbench._render.subjects import Subject

_MOST_VARIANTS = 12


@dataclass(frozen=True)
class Plot:
    name: str
    """Its file name, less the extension."""
    title: str
    png: bytes
    svg: bytes
    is_timeline: bool = False


class _Page(Protocol):
    title: str

    def png(self, signature: str) -> bytes: ...

    def svg(self, signature: str) -> bytes: ...


def plots(subjects: Iterable[Subject], *, is_alone: bool = True) -> Iterator[list[Plot]]:
    """Those of each subject in turn. `is_alone` says that there is just one."""
    taken: set[str] = set()
    for subject in subjects:
        prefix = f"{subject.name[-60:]}-" if subject.form == "case" or not is_alone else ""
        drawn = []
        for topic, page, is_timeline in _pages(subject):
            if page:
                name = _file_name(prefix + topic, taken)
                png, svg = page.png(plot_signature(f"{name}.png")), page.svg(plot_signature(f"{name}.svg"))
                drawn.append(Plot(name, page.title, png, svg, is_timeline))
        yield drawn


def _pages(subject: Subject) -> Iterator[tuple[str, _Page | None, bool]]:
    """Each after its topic, and before whether it is the timeline."""
    if len(subject.runs) > _MOST_VARIANTS:
        name = f"{subject.name} ({_MOST_VARIANTS} of {len(subject.runs)} variants)"
        subject = Subject(name, [*subject.runs[: _MOST_VARIANTS - 1], subject.runs[-1]], subject.case)
    if subject.form == "case":
        yield "syncs", bars.syncs_by_variant(subject), False
    else:
        if subject.form == "comparison":
            yield "pr", pull_request.chart(subject), False
        draw = overview.of_run if subject.form == "run" else overview.of_change
        yield "syncs-by-site", draw(subject), False
    yield "times", bars.times_by_variant(subject), False
    yield "timeline", timeline.timelines(subject), True
    if subject.form != "comparison":
        yield "cost-by-site", bars.cost_by_site(subject), False
    figures = subject.case.figures if subject.case else []
    if figures or any(run.sweep for run in subject.runs):
        from syncbench._render.plots import canvas, panels

        with canvas.house_style():  # each page is saved before the next is asked for, so inside this
            yield "sweep", panels.sweep(subject), False
            for figure in figures:
                yield figure.name, panels.own_figure(subject, figure), False


def _file_name(wanted: str, taken: set[str]) -> str:
    """A name that stays inside the folder, and is new even where file names ignore case."""
    name = stem = re.sub(r"[^A-Za-z0-9_]+", "-", wanted).strip("-")[:120] or "plot"
    copies = 1
    while name.lower() in taken:
        copies += 1
        name = f"{stem}-{copies}"
    taken.add(name.lower())
    return name
