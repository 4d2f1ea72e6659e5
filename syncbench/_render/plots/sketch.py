"""A picture of boxes and text, as SVG and as PNG.

Bars and timelines need no more. Drawn with matplotlib, the three plots of a trace took ten times as long,
half of that to import it.
"""

import functools
import importlib.util
import io
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from html import escape
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from syncbench._render.plots import style
from syncbench._render.plots.style import DPI, EDGE, GREY, INK, WIDTH

PIXEL = 1 / DPI
_POINTS = 72
_MOST_TICKS = 6


@dataclass(frozen=True, slots=True)
class _Box:
    left: float
    top: float
    width: float
    height: float
    colour: str


@dataclass(frozen=True, slots=True)
class _Text:
    left: float
    baseline: float
    text: str
    size: float
    is_bold: bool
    colour: str
    is_centred: bool = False


class Sketch:
    """Places are in inches from the top left corner. It grows downwards, as `bottom` is moved."""

    def __init__(self, title: str, origin: str) -> None:
        self.title = title
        self.bottom = style.HEAD
        self._boxes: list[_Box] = []
        self._texts = [_Text(EDGE, *line) for line in style.head(title, origin)]

    def box(self, left: float, top: float, width: float, height: float, colour: str) -> None:
        """It is at least a pixel wide, so that nothing vanishes."""
        self._boxes.append(_Box(left, top, max(width, PIXEL), height, colour))

    def text(
        self,
        left: float,
        baseline: float,
        text: str,
        size: float = 9,
        colour: str = INK,
        *,
        bold: bool = False,
        centred: bool = False,
    ) -> None:
        if text:
            self._texts.append(_Text(left, baseline, text, size, bold, colour, centred))

    def line(self, text: str, size: float = 9, colour: str = INK, *, bold: bool = False) -> None:
        """Add a line of text at the bottom."""
        self.bottom += 0.02 * size
        self.text(EDGE, self.bottom - 0.04, text, size, colour, bold=bold)

    def key(self, colours: Mapping[str, str]) -> None:
        """Add a line that says what each colour stands for."""
        left = EDGE
        for name, colour in colours.items():
            text = style.label(name, 48)
            self.box(left, self.bottom + 0.03, 0.24, 0.1, colour)
            self.text(left + 0.32, self.bottom + 0.125, text)
            left += 0.55 + text_width(text, 9)
        self.bottom += 0.25

    def axis(self, left: float, width: float, end: float, name: str, *, whole: bool = False) -> None:
        """Add a scale from 0 to `end`."""
        self.box(left, self.bottom, width, PIXEL, GREY)
        for value in _ticks(end, whole):
            x = left + width * value / end
            self.box(x, self.bottom, PIXEL, 0.05, GREY)
            self.text(x, self.bottom + 0.2, style.tick(value), 9, GREY, centred=True)
        self.text(left + width / 2, self.bottom + 0.4, name, 10, centred=True)
        self.bottom += 0.55

    def png(self, signature: str) -> bytes:
        image = Image.new("RGB", (round(WIDTH * DPI), round(self._height * DPI)), "white")
        draw = ImageDraw.Draw(image)
        for box in self._boxes:
            left, top = round(box.left * DPI), round(box.top * DPI)
            right, bottom = round((box.left + box.width) * DPI), round((box.top + box.height) * DPI)
            if bottom > top:
                draw.rectangle((left, top, max(right - 1, left), bottom - 1), box.colour)
        for text in self._texts:
            place, font = (round(text.left * DPI), round(text.baseline * DPI)), _font(text.size, text.is_bold)
            draw.text(place, text.text, text.colour, font, anchor="ms" if text.is_centred else "ls")
        notes, content = PngImagePlugin.PngInfo(), io.BytesIO()
        notes.add_text("Software", signature)
        image.save(content, "png", pnginfo=notes, dpi=(DPI, DPI), compress_level=3)
        return content.getvalue()

    def svg(self, signature: str) -> bytes:
        width, height = _points(WIDTH), _points(self._height)
        fonts = ", ".join(f"'{name}'" for name in style.FONTS)
        parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}pt" height="{height}pt" '
            f'viewBox="0 0 {width} {height}" font-family="{fonts}, sans-serif">',
            f"<metadata>{escape(signature)}</metadata>",
            '<rect width="100%" height="100%" fill="white"/>',
            *(
                f'<rect x="{_points(box.left)}" y="{_points(box.top)}" width="{_points(box.width)}" '
                f'height="{_points(box.height)}" fill="{box.colour}" shape-rendering="crispEdges"/>'
                for box in self._boxes
            ),
            *(
                f'<text x="{_points(text.left)}" y="{_points(text.baseline)}" font-size="{text.size}" '
                f'fill="{text.colour}"'
                + ' font-weight="bold"' * text.is_bold
                + ' text-anchor="middle"' * text.is_centred
                + f">{escape(text.text)}</text>"
                for text in self._texts
            ),
            "</svg>\n",
        ]
        return "\n".join(parts).encode()

    @property
    def _height(self) -> float:
        return self.bottom + 0.08


def text_width(text: str, size: float) -> float:
    return _font(size, False).getlength(text) / DPI


@functools.cache
def _font(size: float, is_bold: bool) -> ImageFont.FreeTypeFont:
    """The one that matplotlib ships and draws the other plots with."""
    package = importlib.util.find_spec("matplotlib")
    assert package and package.origin  # noqa: PT018
    path = Path(package.origin).with_name("mpl-data") / "fonts" / "ttf" / f"DejaVuSans{'-Bold' * is_bold}.ttf"
    # A copy that a distribution has moved is found by its name among the system's fonts.
    return ImageFont.truetype(str(path), round(size * DPI / _POINTS), layout_engine=ImageFont.Layout.BASIC)


def _points(inches: float) -> str:
    return f"{round(inches * _POINTS, 2):g}"


def _ticks(end: float, whole: bool) -> Iterator[float]:
    """Round values from 0 to `end`."""
    power = 10 ** math.floor(math.log10(end / _MOST_TICKS))
    step = next(factor * power for factor in (1, 2, 5, 10, 20) if end / (factor * power) <= _MOST_TICKS)
    step = max(step, 1) if whole else step
    return (index * step for index in range(int(end / step + 1e-9) + 1))
