"""One look for every plot. Lengths are in inches, and sizes of text in points."""

from syncbench._text.escape import printable
from syncbench._text.units import clipped, number

# Okabe and Ito's palette, which readers with any common form of colour blindness can tell apart.
BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"
INK, GREY, PALE = "#1F2328", "#59636E", "#D1D9E0"
PALETTE = (VERMILION, BLUE, GREEN, PURPLE, ORANGE, SKY, INK)
FONTS = ("DejaVu Sans", "Verdana", "Arial")

WIDTH = 8.0
"""At this width, 10-point text is as large in a pull request as the text around it."""
EDGE = 0.2
HEAD = 0.7
"""The height of the title and the origin of the figures, which every plot starts with."""
CHARACTER = 0.085
"""A generous width for one character of a label."""
DPI = 125


def label(text: str, length: int = 90) -> str:
    return clipped(printable(text), length)


def place_label(text: str, length: int = 90) -> str:
    """Like `label`, but a path loses its start and keeps its file and line."""
    return clipped(printable(text)[::-1], length)[::-1]


def head(title: str, origin: str) -> list[tuple[float, str, float, bool, str]]:
    """The two lines at the top: each one's distance from it, text, size, boldness and colour."""
    return [
        (0.3, label(title, 76), 12, True, INK),
        (0.52, label(origin[:1].upper() + origin[1:], 112), 9, False, GREY),
    ]


def tick(value: float) -> str:
    return number(value) if value % 1 == 0 and abs(value) < 1e6 else f"{value:.6g}"
