"""What a report is made of, before it is terminal text, Markdown or HTML. Nothing here is escaped yet."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from syncbench._text.units import number

Tone = Literal["plain", "good", "bad", "warning"]


@dataclass(frozen=True)
class Code:
    """A name, path or source line. It is never broken across lines."""

    text: str


@dataclass(frozen=True)
class Strong:
    text: str
    tone: Tone = "plain"


Piece = str | Code | Strong
Line = Sequence[Piece]
Cell = Line | float | None
"""None is a figure that is not known."""

UNKNOWN = "–"


def plain(line: Line) -> str:
    return "".join(piece if isinstance(piece, str) else piece.text for piece in line)


def prose(text: str) -> Line:
    """Text in which pairs of backticks mark code."""
    return [Code(part) if index % 2 else part for index, part in enumerate(re.split("`([^`]+)`", text))]


def joined(separator: str, lines: Sequence[Line]) -> Line:
    return [piece for line in lines if line for piece in (separator, *line)][1:]


@dataclass(frozen=True)
class Paragraph:
    line: Line


@dataclass(frozen=True)
class Bullets:
    title: str
    items: Sequence[Line]
    folded: bool = False
    """Closed at first, where the medium can fold."""


@dataclass(frozen=True)
class Command:
    title: str
    text: str


@dataclass(frozen=True)
class Column:
    name: str
    spell: Callable[[float], str] | None = None
    """None for a column of text."""
    adds_up: bool = False
    is_estimate: bool = False

    def show(self, cell: Cell) -> Line:
        if cell is None:
            return [UNKNOWN]
        return [(self.spell or number)(cell)] if isinstance(cell, int | float) else cell


@dataclass(frozen=True)
class Row:
    cells: Sequence[Cell]
    details: Sequence[Line] = ()
    """Shown under the first cell."""
    stack: Sequence[Line] = ()
    """Shown on request, where the medium can do that."""


@dataclass(frozen=True)
class Table:
    title: str
    origin: str
    """Where its figures come from."""
    columns: Sequence[Column]
    rows: Sequence[Row]
    folded: bool = False

    @property
    def total(self) -> Row | None:
        if len(self.rows) < 2 or not any(column.adds_up for column in self.columns):
            return None
        return self.sum_of(self.rows, "total")

    def sum_of(self, rows: Sequence[Row], label: str) -> Row:
        cells: list[Cell] = [[Strong(label)]]
        for index, column in enumerate(self.columns[1:], start=1):
            figures = [cell for row in rows if isinstance(cell := row.cells[index], int | float)]
            cells.append([] if not column.adds_up else sum(figures) if len(figures) == len(rows) else None)
        return Row(cells)


Block = Paragraph | Bullets | Command | Table


@dataclass(frozen=True)
class Section:
    title: str
    """Empty for a section that goes on from the verdict."""
    blocks: Sequence[Block]


@dataclass(frozen=True)
class View:
    verdict: Line
    """One sentence."""
    sections: Sequence[Section]
    closing: Sequence[Block] = field(default_factory=list)
    """What holds for all sections. It is the last thing to be cut."""
