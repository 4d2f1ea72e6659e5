"""The host and the device, step by step, for every variant on one time axis."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

from syncbench._record.result import Span, Timeline
from syncbench._render.blocks import Lanes
from syncbench._render.plots import style
from syncbench._render.plots.sketch import PIXEL, Sketch
from syncbench._render.plots.style import BLUE, EDGE, GREY, INK, PALE, VERMILION, WIDTH
from syncbench._render.subjects import Subject
from syncbench._render.view.lanes import lanes
from syncbench._text.units import counted, time_unit

_IDLE = "#F7EC7A"
KEY = {"host runs": PALE, "host waits": VERMILION, "device busy": BLUE, "device idle": _IDLE}
_LEFT = 0.85
_WIDTH = WIDTH - _LEFT - EDGE - 0.1
_NAME, _LANE, _PITCH = 0.36, 0.24, 0.96  # heights, in inches
_COLUMNS = round(_WIDTH / PIXEL)
_MOST_SITES = 12


def timelines(subject: Subject) -> Sketch | None:
    found = lanes(subject)
    if found is None:
        return None
    page = Sketch(f"{subject.name}: host and device", found.origin)
    page.key(KEY)
    sites = _longest_first(found)
    numbers = {site: str(index) for index, site in enumerate(sites[:_MOST_SITES], start=1)}
    for name, timeline in found.runs:
        page.text(EDGE, page.bottom + _NAME - 0.17, style.label(name), 9.5, bold=True)
        RunLanes(page, page.bottom + _NAME, found.end_us).draw(timeline, numbers)
        page.bottom += _PITCH
    marks = f"; dotted lines end {subject.step}s" * any(timeline.steps for _, timeline in found.runs)
    add_axis(page, found.end_us, marks)
    for site, index in numbers.items():
        page.line(f"{index}: {style.place_label(site, 100)}")
    if len(sites) > len(numbers):
        page.line(f"Waits with no number are at {counted(len(sites) - len(numbers), 'other site')}.")
    return page


def add_axis(page: Sketch, end_us: float, remark: str = "") -> None:
    unit, size = time_unit(end_us)
    page.axis(_LEFT, _WIDTH, end_us / size, f"time ({unit}){remark}")


def _longest_first(found: Lanes) -> list[str]:
    blocked_us: dict[str, float] = defaultdict(float)
    for wait in (wait for _, timeline in found.runs for wait in timeline.waits):
        blocked_us[wait.label] += wait.end_us - wait.start_us
    return sorted(blocked_us, key=lambda site: -blocked_us[site])


class RunLanes:
    """The two lanes of one run."""

    def __init__(self, page: Sketch, top: float, end_us: float) -> None:
        self._page, self._end_us = page, end_us
        self._host, self._device = top, top + _LANE

    def draw(self, timeline: Timeline, numbers: dict[str, str]) -> float:
        """Waits at the sites in `numbers` get theirs. It returns where the lanes end."""
        page, end_us = self._page, Lanes.end_of(timeline)
        for name, top in (("host", self._host), ("device", self._device)):
            page.text(EDGE, top + _LANE * 0.65, name, 9, GREY)
        self._fill([Span(0, timeline.host_end_us)], self._host, PALE)
        self._fill(timeline.waits, self._host, VERMILION)
        self._name_waits(timeline.waits, numbers)
        if timeline.host_end_us < 0.7 * end_us:
            left = self._x(timeline.host_end_us) + 0.04
            page.text(left, self._host + _LANE * 0.62, "done: the host is free", 8, GREY)
        if timeline.device:
            self._fill([Span(0, end_us)], self._device, _IDLE)
            self._fill(timeline.device, self._device, BLUE)
        else:  # not known, which is not the same as idle
            page.text(_LEFT, self._device + _LANE * 0.65, "no device work recorded", 9, GREY)
        ends = {round(self._x(step.end_us) / PIXEL / 3) * 3 for step in timeline.steps}
        for pixel, dot in itertools.product(sorted(ends), range(0, round(_LANE / PIXEL), 4)):
            page.box(pixel * PIXEL, self._host + dot * PIXEL, PIXEL, 2 * PIXEL, INK)
        return self._device + _LANE

    def _x(self, us: float) -> float:
        return _LEFT + _WIDTH * us / self._end_us

    def _fill(self, spans: Sequence[Span], top: float, colour: str) -> None:
        """Draw each span, or where there are too many, how much of each column they cover."""
        height = _LANE * 0.92
        # A span gets a pixel at least, so many short ones would show an idle device as a busy one.
        widened = sum((span.end_us - span.start_us) * _COLUMNS < self._end_us for span in spans)
        if len(spans) <= _COLUMNS // 2 and widened <= _COLUMNS // 10:
            for span in spans:
                left = self._x(span.start_us)
                self._page.box(left, top, self._x(span.end_us) - left, height, colour)
            return
        left, column_width = _LEFT, _WIDTH / _COLUMNS
        for share, columns in itertools.groupby(_covered(spans, self._end_us)):
            width = column_width * len(list(columns))
            if share:
                self._page.box(left, top + height * (1 - share), width, height * share, colour)
            left += width

    def _name_waits(self, waits: Sequence[Span], numbers: dict[str, str]) -> None:
        """Number each wait, sharing a label where they crowd, and name those that are wide enough."""
        character = style.CHARACTER * 0.85
        crowds: list[tuple[float, list[str]]] = []
        free_from = -math.inf
        for wait in sorted(waits, key=lambda wait: wait.start_us + wait.end_us):
            left, right = self._x(wait.start_us), self._x(wait.end_us)
            middle, name = (left + right) / 2, style.place_label(wait.label.rpartition("/")[2])
            if 0 < len(name) * character < right - left:
                self._page.text(middle, self._host + _LANE * 0.62, name, 8, "white", centred=True)
            if wait.label not in numbers:
                continue
            if middle >= free_from:
                crowds.append((middle, []))
            start, found = crowds[-1]
            if numbers[wait.label] not in found:
                found.append(numbers[wait.label])
            free_from = start + (len(_crowd_label(found)) + 1) * character
        for start, found in crowds:
            self._page.text(start - character / 2, self._host - 0.03, _crowd_label(found), 8)


def _crowd_label(numbers: Sequence[str]) -> str:
    return ",".join(numbers[:4]) + "…" * (len(numbers) > 4)


def _covered(spans: Sequence[Span], end_us: float) -> list[float]:
    """The share of each column that the spans cover."""
    shares = [0.0] * _COLUMNS
    for span in spans:
        start, end = span.start_us / end_us * _COLUMNS, span.end_us / end_us * _COLUMNS
        for column in range(int(start), min(math.ceil(end), _COLUMNS)):
            shares[column] += min(end, column + 1) - max(start, column)
    return [round(min(share, 1), 2) for share in shares]
