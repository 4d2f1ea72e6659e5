"""The plots of a result. Importing this package imports matplotlib."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from syncbench._render.folder import plot_signature
from syncbench._render.plots import bars, panels, timeline
from syncbench._render.plots.canvas import Canvas, house_style
from syncbench._render.subjects import Subject

_MOST_VARIANTS = 12


@dataclass(frozen=True)
class Plot:
    name: str
    """Its file name, less the extension."""
    title: str
    png: bytes
    svg: bytes


def plots(subjects: Sequence[Subject]) -> Iterator[list[Plot]]:
    """Those of each subject in turn."""
    taken: set[str] = set()
    for subject in subjects:
        prefix = f"{subject.name[-60:]}-" if subject.form == "case" or len(subjects) > 1 else ""
        with house_style():
            drawn = [
                _saved(_file_name(prefix + topic, taken), page) for topic, page in _pages(subject) if page
            ]
        yield drawn


def _pages(subject: Subject) -> Iterator[tuple[str, Canvas | None]]:
    if len(subject.runs) > _MOST_VARIANTS:
        name = f"{subject.name} ({_MOST_VARIANTS} of {len(subject.runs)} variants)"
        subject = Subject(name, [*subject.runs[: _MOST_VARIANTS - 1], subject.runs[-1]], subject.case)
    if subject.form == "case":
        yield "syncs", bars.syncs_by_variant(subject)
    else:
        yield (
            "syncs-by-site",
            (bars.syncs_by_site if subject.form == "run" else bars.changes_by_site)(subject),
        )
    yield "times", bars.times_by_variant(subject)
    yield "timeline", timeline.timelines(subject)
    if subject.form != "comparison":
        yield "cost-by-site", bars.cost_by_site(subject)
    yield "sweep", panels.sweep(subject)
    for figure in subject.case.figures if subject.case else []:
        yield figure.name, panels.own_figure(subject, figure)


def _saved(name: str, page: Canvas) -> Plot:
    return Plot(
        name, page.title, page.png(plot_signature(f"{name}.png")), page.svg(plot_signature(f"{name}.svg"))
    )


def _file_name(wanted: str, taken: set[str]) -> str:
    """A name that stays inside the folder, and is new even where file names ignore case."""
    name = stem = re.sub(r"[^A-Za-z0-9_]+", "-", wanted).strip("-")[:120] or "plot"
    copies = 1
    while name.lower() in taken:
        copies += 1
        name = f"{stem}-{copies}"
    taken.add(name.lower())
    return name
