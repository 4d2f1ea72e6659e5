"""One look for every plot, and its bytes.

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

from syncbench._text.escape import printable
from syncbench._text.units import clipped, number

# Okabe and Ito's palette, which readers with any common form of colour blindness can tell apart.
BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"
INK, GREY, PALE = "#1F2328", "#59636E", "#D1D9E0"
PALETTE = (VERMILION, BLUE, GREEN, PURPLE, ORANGE, SKY, INK)

WIDTH = 8.0
"""At this width, 10-point text is as large in a pull request as the text around it."""
EDGE = 0.2
CHARACTER = 0.085
"""A generous width for one character of a label."""
SPACE = "\N{NO-BREAK SPACE}"
"""SVG drops an ordinary space at the start of a text."""

_DPI = 125
_STYLE: dict[Any, Any] = {
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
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


def label(text: str, length: int = 90) -> str:
    return clipped(printable(text), length)


def place_label(text: str, length: int = 90) -> str:
    """Like `label`, but a path loses its start and keeps its file and line."""
    return clipped(printable(text)[::-1], length)[::-1]


class Canvas:
    """A figure with its title and the origin of its figures at the top."""

    HEAD = 0.7

    def __init__(self, title: str, origin: str, body_height: float) -> None:
        self.title = title
        self._height = self.HEAD + body_height
        self._figure = Figure(figsize=(WIDTH, self._height), dpi=_DPI)
        self.text(EDGE, -0.4, label(title, 76), size=12, weight="bold")
        self.text(EDGE, -0.18, label(origin[:1].upper() + origin[1:], 112), size=9, color=GREY)

    def text(self, left: float, top: float, text: str, **style: Any) -> None:
        """Places are in inches from the top left corner of the body."""
        self._figure.text(left / WIDTH, self._from_top(top), text, **style)

    def axes(self, left: float, top: float, width: float, height: float) -> Axes:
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
        return 1 - (self.HEAD + inches) / self._height


def number_ticks(axis: Axis, *, whole: bool = False) -> None:
    axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole))
    axis.set_major_formatter(FuncFormatter(lambda value, _: _tick(value)))


def _tick(value: float) -> str:
    return number(value) if value % 1 == 0 and abs(value) < 1e6 else f"{value:.6g}"
