"""The host and the device, step by step, for every variant on one time axis."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.patches import Patch
from msgspec.structs import replace
from numpy.typing import NDArray

from syncbench._record.result import Span, Timeline
from syncbench._render import origin
from syncbench._render.plots import canvas
from syncbench._render.plots.canvas import BLUE, EDGE, GREY, INK, PALE, VERMILION, WIDTH, Canvas
from syncbench._render.subjects import Subject, side_name
from syncbench._text.units import counted, time_unit

_IDLE = "#F7EC7A"
_KEY = {"host runs": PALE, "host waits": VERMILION, "device busy": BLUE, "device idle": _IDLE}
_LEFT = 0.85
_WIDTH = WIDTH - _LEFT - EDGE - 0.1
_NAME, _LANE, _PITCH, _KEY_HEIGHT, _SITE_LINE = 0.36, 0.24, 0.96, 0.25, 0.18  # heights, in inches
_COLUMNS = 800
"""About one for each pixel. Nothing narrower than a column is drawn by itself."""
_MOST_SITES = 12


def timelines(subject: Subject) -> Canvas | None:
    drawn = [(run, _drawable(run.timeline)) for run in subject.runs if run.timeline]
    end_us = max((_end_us(timeline) for _, timeline in drawn), default=0)
    if end_us <= 0:
        return None
    sites = _longest_first([wait for _, timeline in drawn for wait in timeline.waits])
    numbers = {site: str(index) for index, site in enumerate(sites[:_MOST_SITES], start=1)}
    key = [f"{index}: {canvas.place_label(site, 100)}" for site, index in numbers.items()]
    if len(sites) > len(numbers):
        key.append(f"Waits with no number are at {counted(len(sites) - len(numbers), 'other site')}.")

    height = _PITCH * len(drawn)
    where_from = f"times {origin.of_times([run for run, _ in drawn])}"
    page = Canvas(
        f"{subject.name}: host and device", where_from, _KEY_HEIGHT + height + 0.6 + _SITE_LINE * len(key)
    )
    page.legend([Patch(color=colour) for colour in _KEY.values()], list(_KEY), EDGE, 0.02, len(_KEY))
    axes = page.axes(_LEFT, _KEY_HEIGHT, _WIDTH, height)
    unit, size = time_unit(end_us)
    for index, (run, timeline) in enumerate(drawn):
        top = index * _PITCH + _NAME
        name = side_name(run) if len(subject.runs) > 1 else f"rank {run.ranks[0].rank}" if run.ranks else ""
        page.text(EDGE, _KEY_HEIGHT + top - 0.17, canvas.label(name), weight="bold", size=9.5)
        for lane, lane_name in enumerate(("host", "device")):
            page.text(EDGE, _KEY_HEIGHT + top + _LANE * (lane + 0.65), lane_name, size=9, color=GREY)
        _Lanes(axes, top, end_us, size).draw(timeline, numbers)
    axes.set(xlim=(0, end_us / size), ylim=(height, 0), yticks=[])
    axes.set_xlabel(f"time ({unit})" + f"; dotted lines end {subject.step}s" * any(t.steps for _, t in drawn))
    axes.spines["left"].set_visible(False)
    canvas.number_ticks(axes.xaxis)
    for index, line in enumerate(key):
        page.text(EDGE, _KEY_HEIGHT + height + 0.65 + _SITE_LINE * index, line, size=9)
    return page


def _drawable(timeline: Timeline) -> Timeline:
    """A wait may have begun before time 0, and an edited file may hold anything."""

    def from_zero(spans: Sequence[Span]) -> list[Span]:
        kept = (span for span in spans if span.end_us >= max(span.start_us, 0))
        return [Span(max(span.start_us, 0), span.end_us, span.label) for span in kept]

    return replace(timeline, waits=from_zero(timeline.waits), device=from_zero(timeline.device))


def _end_us(timeline: Timeline) -> float:
    return max([timeline.host_end_us, *(span.end_us for span in (*timeline.waits, *timeline.device))])


def _longest_first(waits: Sequence[Span]) -> list[str]:
    blocked_us: dict[str, float] = defaultdict(float)
    for wait in waits:
        blocked_us[wait.label] += wait.end_us - wait.start_us
    return sorted(blocked_us, key=lambda site: -blocked_us[site])


class _Lanes:
    """The two lanes of one run."""

    def __init__(self, axes: Axes, top: float, end_us: float, unit_us: float) -> None:
        self._axes, self._end_us, self._unit_us = axes, end_us, unit_us
        self._host, self._device = top, top + _LANE
        self._column_us = end_us / _COLUMNS

    def draw(self, timeline: Timeline, numbers: dict[str, str]) -> None:
        self._fill([Span(0, timeline.host_end_us)], self._host, PALE)
        self._fill(timeline.waits, self._host, VERMILION, outline=0.6)
        self._name_waits(timeline.waits, numbers)
        if timeline.host_end_us < 0.7 * _end_us(timeline):
            x, y = timeline.host_end_us / self._unit_us, self._host + _LANE * 0.62
            self._axes.text(x, y, f"{canvas.SPACE}done: the host is free", size=8, color=GREY)
        if timeline.device:
            self._fill([Span(0, _end_us(timeline))], self._device, _IDLE)
            self._fill(timeline.device, self._device, BLUE)
        else:  # not known, which is not the same as idle
            self._axes.text(
                0, self._device + _LANE / 2, "no device work recorded", va="center", size=9, color=GREY
            )
        ends = sorted({round(step.end_us / self._column_us) * self._column_us for step in timeline.steps})
        marks = [[(us / self._unit_us, y) for y in (self._host, self._device)] for us in ends]
        self._axes.add_collection(
            LineCollection(marks, color=INK, linewidth=0.9, linestyle=":"), autolim=False
        )

    def _fill(self, spans: Sequence[Span], top: float, colour: str, outline: float = 0) -> None:
        """Draw each span, or where there are too many, how much of each column they cover."""
        height = _LANE * 0.92

        def box(start_us: float, end_us: float, share: float) -> list[tuple[float, float]]:
            corners = (start_us, 0), (start_us, share), (end_us, share), (end_us, 0)
            return [(us / self._unit_us, top + height * (1 - rise)) for us, rise in corners]

        if len(spans) <= _COLUMNS // 2:
            shapes = [box(span.start_us, span.end_us, 1) for span in spans]
        else:
            edges = np.linspace(0, self._end_us, _COLUMNS + 1)
            columns = zip(edges[:-1], edges[1:], _covered(spans, edges), strict=True)
            # One shape for all columns, since separate ones would show seams.
            shapes, outline = [[corner for column in columns for corner in box(*column)]], 0
        self._axes.add_collection(
            PolyCollection(shapes, color=colour, linewidth=outline, snap=False), autolim=False
        )

    def _name_waits(self, waits: Sequence[Span], numbers: dict[str, str]) -> None:
        """Number each wait, sharing a label where they crowd, and name those that are wide enough."""
        character_us = self._end_us / _WIDTH * canvas.CHARACTER * 0.85
        crowds: list[tuple[float, list[str]]] = []
        free_from_us = -math.inf
        for wait in sorted(waits, key=lambda wait: wait.start_us + wait.end_us):
            middle_us = (wait.start_us + wait.end_us) / 2
            name = canvas.place_label(wait.label.rpartition("/")[2])
            if 0 < len(name) * character_us < wait.end_us - wait.start_us:
                x, y = middle_us / self._unit_us, self._host + _LANE * 0.62
                self._axes.text(x, y, name, ha="center", size=8, color="white")
            if wait.label not in numbers:
                continue
            if middle_us >= free_from_us:
                crowds.append((middle_us, []))
            start_us, found = crowds[-1]
            if numbers[wait.label] not in found:
                found.append(numbers[wait.label])
            free_from_us = start_us + (len(_crowd_label(found)) + 1) * character_us
        for start_us, found in crowds:
            x = (start_us - character_us / 2) / self._unit_us
            self._axes.text(x, self._host - 0.03, _crowd_label(found), size=8)


def _crowd_label(numbers: Sequence[str]) -> str:
    return ",".join(numbers[:4]) + "…" * (len(numbers) > 4)


def _covered(spans: Sequence[Span], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """The share of each interval between `edges` that the spans cover."""

    def time_past(moments: list[float]) -> NDArray[np.float64]:
        ordered = np.sort(moments)
        passed = np.searchsorted(ordered, edges)
        return np.asarray(passed * edges - np.concatenate([[0], np.cumsum(ordered)])[passed])

    busy = time_past([span.start_us for span in spans]) - time_past([span.end_us for span in spans])
    return np.clip(np.diff(busy) / np.diff(edges), 0, 1).round(3)
