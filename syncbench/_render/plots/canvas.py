"""A matplotlib figure in the look of the other plots, for curves and histograms.

Margins are set by hand, in inches. A layout engine would draw each figure twice more, and plots are
already most of the time that `--out` takes.
"""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from syncbench._render.plots import style
from syncbench._render.plots.style import DPI, EDGE, GREY, HEAD, INK, WIDTH

SPACE = "\N{NO-BREAK SPACE}"
"""SVG drops an ordinary space at the start of a text."""

_STYLE: dict[Any, Any] = {
    "font.size": 10,
    "font.sans-serif": list(style.FONTS),
    "text.parse_math": False,  # "$x$" in a name is text
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # spares the search for a free place
    "xtick.color": GREY,
    "ytick.color": GREY,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "syncbench",  # the same ids, so the same bytes, in every run
}


@contextmanager
def house_style() -> Iterator[None]:
    """Draw and save inside this, so that the user's matplotlibrc changes nothing."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


class Canvas:
    """A figure with its title and the origin of its figures at the top."""

    def __init__(self, title: str, origin: str, body_height: float) -> None:
        self.title = title
        self._height = HEAD + body_height
        self._figure = Figure(figsize=(WIDTH, self._height), dpi=DPI)
        for top, text, size, is_bold, colour in style.head(title, origin):
            weight = "bold" if is_bold else "normal"
            self._figure.text(
                EDGE / WIDTH, 1 - top / self._height, text, size=size, weight=weight, color=colour
            )

    def axes(self, left: float, top: float, width: float, height: float) -> Axes:
        """Places are in inches from the top left corner of the body."""
        box = left / WIDTH, self._from_top(top + height), width / WIDTH, height / self._height
        axes = self._figure.add_axes(box)
        # Fixed places for the labels spare measuring every tick on every draw.
        axes.xaxis.set_label_coords(0.5, -0.3 / height)
        axes.yaxis.set_label_coords(-0.62 / width, 0.5)
        return axes

    def legend(
        self, handles: Sequence[Artist], names: Sequence[str], left: float, top: float, columns: int
    ) -> None:
        self._figure.legend(
            handles,
            names,
            loc="upper left",
            bbox_to_anchor=(left / WIDTH, self._from_top(top)),
            ncols=columns,
            borderpad=0,
            borderaxespad=0,
            columnspacing=1.4,
        )

    def png(self, signature: str) -> bytes:
        return self._saved("png", {"Software": signature})

    def svg(self, signature: str) -> bytes:
        return self._saved("svg", {"Creator": signature, "Date": None})

    def _saved(self, form: str, metadata: dict[str, str | None]) -> bytes:
        buffer = io.BytesIO()
        self._figure.savefig(buffer, format=form, metadata=metadata)
        return buffer.getvalue()

    def _from_top(self, inches: float) -> float:
        return 1 - (HEAD + inches) / self._height


def number_ticks(axis: Axis, *, whole: bool = False) -> None:
    axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole))
    axis.set_major_formatter(FuncFormatter(lambda value, _: style.tick(value)))
