"""What a report is made of, before it is terminal text, Markdown or HTML. Nothing here is escaped yet."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from syncbench._record.result import Timeline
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


class Aside(tuple[Piece, ...]):
    """An item of a list, or a detail of a row, that a terminal leaves out when it is short of room."""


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
    """Empty for lines that go on from what stands above them."""
    items: Sequence[Line]
    folded: bool = False
    """Closed at first, where the medium can fold."""
    least_shown: int | None = None
    """How many items a short report keeps. None for all."""
    is_small_print: bool = False
    """It needs no title or room of its own where room is scarce."""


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
    is_aside: bool = False

    def show(self, cell: Cell) -> Line:
        if cell is None:
            return [UNKNOWN]
        return [(self.spell or number)(cell)] if isinstance(cell, int | float) else cell


@dataclass(frozen=True)
class Caller:
    """The user's own line that led to a site in a library."""

    places: tuple[Piece, ...]
    statement: tuple[Piece, ...] = ()

    @property
    def in_full(self) -> Line:
        return joined(": ", [self.places, self.statement])


@dataclass(frozen=True)
class Listing:
    """Some lines of a source file."""

    file: str
    first_line: int
    lines: Sequence[str]
    marked_line: int


@dataclass(frozen=True)
class SiteFacts:
    """What lets the row of a site be grouped, folded, linked to and opened."""

    labels: Sequence[str]
    """How timelines name it."""
    owner: str
    """Its package, or the user's file. Empty if it has no line."""
    group: tuple[Piece, ...]
    """A heading for the sites of its package, or of the user's function."""
    caller: Caller | None
    is_routine: bool
    """It only moves weights, at set-up or for a checkpoint."""
    size: int
    """Its syncs, or how many of them went or came. 0 where it only moves weights."""
    listings: Sequence[Listing]
    stacks: Sequence[tuple[int, Sequence[Line]]]
    """Each call path, after the number of syncs that came by it."""


@dataclass(frozen=True)
class Row:
    cells: Sequence[Cell]
    details: Sequence[Line] = ()
    """Shown under the first cell."""
    site: SiteFacts | None = None
    is_sum: bool = False
    """It stands for several rows, so it is never folded away."""
    heading: Line = ()
    """Shown above it, for it and the rows that follow."""


@dataclass(frozen=True)
class Table:
    title: str
    origin: str
    """Where its figures come from."""
    columns: Sequence[Column]
    rows: Sequence[Row]
    """Sites come in order of importance."""
    folded: bool = False
    least_shown: int = 10
    """How many sites a report keeps, however short of room it is."""
    groups_sites: bool = False
    hint: str = ""
    """Where the sites are that it only counts."""

    @property
    def lists_sites(self) -> bool:
        return any(row.site for row in self.rows)

    @property
    def total(self) -> Row | None:
        if len(self.rows) < 2 or not any(column.adds_up for column in self.columns):
            return None
        return self.sum_of(self.rows, [Strong("total")])

    def sum_of(self, rows: Sequence[Row], name: Line) -> Row:
        cells: list[Cell] = [name]
        for index, column in enumerate(self.columns[1:], start=1):
            figures = [cell for row in rows if isinstance(cell := row.cells[index], int | float)]
            cells.append([] if not column.adds_up else sum(figures) if len(figures) == len(rows) else None)
        return Row(cells, is_sum=True)


@dataclass(frozen=True)
class Lanes:
    """What the host and the device did in a few steps. Only a medium that can draw shows it."""

    origin: str
    runs: Sequence[tuple[str, Timeline]]
    """Each timeline after its name."""

    @property
    def end_us(self) -> float:
        return max(self.end_of(timeline) for _, timeline in self.runs)

    @staticmethod
    def end_of(timeline: Timeline) -> float:
        return max([timeline.host_end_us, *(span.end_us for span in (*timeline.waits, *timeline.device))])


Block = Paragraph | Bullets | Command | Table


@dataclass(frozen=True)
class Section:
    title: str
    """Empty for a section that goes on from the verdict."""
    blocks: Sequence[Block]
    lanes: Lanes | None = None


@dataclass(frozen=True)
class View:
    verdict: Line
    """One sentence."""
    sections: Sequence[Section]
    closing: Sequence[Block] = field(default_factory=list)
    """What holds for all sections. It is the last thing to be cut."""
