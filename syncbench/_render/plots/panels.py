"""Lines and histograms: the sweep over queued work, and a case's own figures."""

import math
import re
from collections.abc import Callable, Sequence

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from syncbench._record.result import Figure, Panel, Series, SweepPoint
from syncbench._render import origin
from syncbench._render.plots import canvas, style
from syncbench._render.plots.canvas import Canvas
from syncbench._render.plots.style import EDGE, GREY, INK, PALETTE, WIDTH
from syncbench._render.subjects import Subject
from syncbench._text.units import duration

_DASHES = ("-", "--", "-.", ":")
_MARKERS = "os^Dv"
_MOST_MARKED_POINTS = 24
_MOST_PANELS = 12
_HEIGHT, _TITLE, _AXIS, _KEY_LINE = 2.3, 0.3, 0.62, 0.21  # in inches


def sweep(subject: Subject) -> Canvas | None:
    runs = [run for run in subject.runs if run.sweep]
    if not runs:
        return None

    def panel(what: str, time_us: Callable[[SweepPoint], float]) -> Panel:
        series = [
            Series(
                label=f"{run.variant} (ends at {duration(time_us(run.sweep[-1]))})",
                x=[point.queued_us / 1000 for point in run.sweep],
                y=[time_us(point) / 1000 for point in run.sweep],
            )
            for run in runs
        ]
        return Panel(x_label="device work queued (ms)", y_label=f"time per {what} (ms)", series=series)

    panels = [panel("call", lambda point: point.call_us), panel(subject.step, lambda point: point.step_us)]
    title = f"{subject.name}: time against queued device work"
    highest = max(y for panel in panels for series in panel.series for y in series.y) or 1
    return _drawn(title, f"times {origin.of_times(runs)}", panels, y_limits=(-0.04 * highest, 1.05 * highest))


def own_figure(subject: Subject, figure: Figure) -> Canvas | None:
    where_from = origin.of_values(subject.runs)
    if len(figure.panels) > _MOST_PANELS:
        where_from += f"; the first {_MOST_PANELS} of {len(figure.panels)} panels"
    return _drawn(figure.title, where_from, figure.panels[:_MOST_PANELS]) if figure.panels else None


def _drawn(
    title: str, where_from: str, panels: Sequence[Panel], y_limits: tuple[float, float] | None = None
) -> Canvas:
    """Two panels to a row, each with its key below."""
    rows = [panels[index : index + 2] for index in range(0, len(panels), 2)]
    heights = [
        _TITLE + _HEIGHT + _AXIS + _KEY_LINE * max(_key_lines(p, len(row)) for p in row) for row in rows
    ]
    page = Canvas(title, where_from, sum(heights) + 0.05)
    for row_index, row in enumerate(rows):
        top, pitch = sum(heights[:row_index]) + _TITLE, (WIDTH - EDGE) / len(row)
        for index, panel in enumerate(row):
            left = index * pitch + 0.9
            axes = page.axes(left, top, pitch - 1.0, _HEIGHT)
            lines = [_draw_series(axes, panel, place) for place in range(len(panel.series))]
            _dress(axes, panel, label_length=int(pitch / style.CHARACTER) - 6)
            if y_limits:
                axes.set_ylim(y_limits)
            if lines:
                labels = [style.label(series.label, 36) for series in panel.series]
                page.legend(
                    lines, labels, left - 0.3, top + _HEIGHT + _AXIS - 0.05, _key_columns(panel, len(row))
                )
    return page


def _key_columns(panel: Panel, panels_in_row: int) -> int:
    entry = 0.55 + style.CHARACTER * 0.85 * max(
        (min(len(series.label), 36) for series in panel.series), default=0
    )
    return max(int((WIDTH / panels_in_row - 0.6) / entry), 1)


def _key_lines(panel: Panel, panels_in_row: int) -> int:
    return math.ceil(len(panel.series) / _key_columns(panel, panels_in_row))


def _draw_series(axes: Axes, panel: Panel, place: int) -> Line2D:
    """Variants often coincide, so they differ in dashes and markers as well as in colour."""
    series = panel.series[place]
    # The first and the last get the colours that "before" and "after" have in every plot.
    index = 0 if place == 0 else 1 if place == len(panel.series) - 1 else place + 1
    points = list(zip(series.x, series.y, strict=False))
    if panel.style == "histogram":
        points = [(x, y) for edge, y in enumerate(series.y) for x in series.x[edge : edge + 2]]
    is_marked = panel.style == "line" and len(points) <= _MOST_MARKED_POINTS
    [line] = axes.plot(
        [x if x > 0 or not panel.log_x else math.nan for x, _ in points],
        [y if y > 0 or not panel.log_y else math.nan for _, y in points],
        color=PALETTE[index % len(PALETTE)],
        linestyle=_DASHES[index % len(_DASHES)],
        linewidth=1.6 if is_marked else 1.3,
        marker=_MARKERS[index % len(_MARKERS)] if is_marked else "",
        markersize=max(8 - 1.5 * place, 3),
        markerfacecolor="none",
    )
    return line


def _dress(axes: Axes, panel: Panel, label_length: int) -> None:
    axes.set(xlabel=style.label(panel.x_label, label_length), ylabel=style.label(panel.y_label, 34))
    axes.set_title(style.label(panel.title, label_length))
    for name, x in panel.x_marks.items():
        if x > 0 or not panel.log_x:
            axes.axvline(x, color=GREY, linewidth=1, linestyle="--")
            where = axes.get_xaxis_transform()
            axes.text(
                x, 0.98, canvas.SPACE + style.label(name, 44), transform=where, va="top", size=8.5, color=INK
            )
    xs = [x for series in panel.series for x in series.x]
    ys = [y for series in panel.series for y in series.y]
    if panel.log_x and any(x > 0 for x in xs):
        axes.set_xscale("log")
    if panel.log_y and any(y > 0 for y in ys):
        axes.set_yscale("log")
    if panel.x_marks:
        axes.margins(y=0.12)  # room for their names
    if panel.style == "histogram" and not panel.log_y:
        axes.set_ylim(bottom=0)
    _ticks(axes.xaxis, xs)
    _ticks(axes.yaxis, ys)


def _ticks(axis: Axis, values: Sequence[float]) -> None:
    if axis.get_scale() != "log":
        canvas.number_ticks(axis, whole=all(value % 1 == 0 for value in values))
        return
    positive = [value for value in values if 0 < value < math.inf]
    is_narrow = max(positive, default=1) < 100 * min(positive, default=1)
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if is_narrow else (1,), numticks=7))
    axis.set_minor_locator(NullLocator())
    form = ".0e" if min(positive, default=1) < 1e-3 else "g"
    axis.set_major_formatter(FuncFormatter(lambda value, _: re.sub(r"e\+?(-?)0?", r"e\1", f"{value:{form}}")))
