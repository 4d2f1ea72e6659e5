"""A view as terminal text. Piped, it has no colour and no line is wrapped, so it can be searched."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from syncbench._errors import UsageError
from syncbench._render.blocks import Block, Bullets, Code, Command, Line, Paragraph, Row, Strong, Table, View
from syncbench._render.shorten import MOST_SITES, short_list, short_table, without_asides
from syncbench._text.escape import printable, terminal_line

_STYLES = {"plain": "bold", "good": "bold green", "bad": "bold red", "warning": "bold yellow"}
_ASCII = str.maketrans({"µ": "u", "×": "x", "–": "-", "…": "...", "─": "-", "·": "|"})
_GAP = "  "
_NARROWEST_FIRST_COLUMN = 24
_LONGEST_HEADING = 14
_SCREEN = 40
"""Lines."""
_ROOM_BEFORE_ASIDES = 5
_LINES_WORTH_SAVING = 6
_USUAL_WIDTH = 80
_PIPED_WIDTH = 140
"""Piped text is never wrapped, but short lines are joined up to this width."""
_HINT = "--top 0 shows all"


class SteadyConsole(Console):
    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(stderr=stderr)
        if self.width < 1:  # as with COLUMNS=0, under which rich prints nothing
            self.width = _USUAL_WIDTH
        if self.height < 1:
            self.height = _SCREEN

    def on_broken_pipe(self) -> None:
        """`| head` is no failure. rich would exit with 1, which here says that a check failed."""
        _discard_output(self)


def _discard_output(console: Console) -> None:
    """Otherwise Python tries the unwritten text again as it exits, and then changes the exit code."""
    console.quiet = True
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), console.file.fileno())


def show(view: View, console: Console | None = None, *, top: int | None = None) -> None:
    """`top` is how many sites of each table to show: 0 for all, and None for as many as fit a screen."""
    console = console or SteadyConsole()
    page = _Page(
        width=console.width if console.is_terminal else _PIPED_WIDTH, top=top, wraps=console.is_terminal
    )
    lines = page.of(view) if top is not None else _fitted(page, view)
    text = Text("\n").join(_harmless(line, console.encoding) for line in lines)
    try:
        console.print(Text(text.plain) if console.no_color else text, soft_wrap=True)
    except OSError as error:
        _discard_output(console)
        raise UsageError(f"standard output: cannot write it: {error.strerror}") from None


def _fitted(page: "_Page", view: View) -> list[Text]:
    """Sites give way first, then asides."""
    screen = _SCREEN * max(len(view.sections), 1)
    for room in range(MOST_SITES, _ROOM_BEFORE_ASIDES - 1, -1):
        if len(lines := replace(page, room=room).of(view)) <= screen:
            return lines
    sections = [replace(section, blocks=list(without_asides(section.blocks))) for section in view.sections]
    tight = View(view.verdict, sections, list(without_asides(view.closing)))
    for room in range(MOST_SITES, 0, -1):
        if len(fewer := replace(page, room=room, hint="").of(tight)) < screen:
            break
    if len(fewer) >= screen and len(lines) - len(fewer) < _LINES_WORTH_SAVING:
        return lines
    return [*fewer, Text(f"{len(replace(page, top=0).of(view)) - len(fewer)} more lines; {_HINT}.", "dim")]


def say(line: Line, console: Console | None = None) -> None:
    show(View(line, []), console)


def _harmless(line: Text, encoding: str) -> Text:
    line.rstrip()
    safe = terminal_line(line.plain)
    if not encoding.startswith("utf"):
        safe = safe.translate(_ASCII).encode(encoding, "backslashreplace").decode(encoding)
    return line if safe == line.plain else Text(safe)


def _words(line: Line) -> list[Text]:
    """The stretches that wrapping keeps whole."""
    words = [Text()]
    for piece in line:
        if isinstance(piece, Code):
            words[-1].append(printable(piece.text), "cyan")
            continue
        text, style = (piece.text, _STYLES[piece.tone]) if isinstance(piece, Strong) else (piece, "")
        first, *rest = re.split(r" (?![µm]?s\b)", printable(text))  # a unit stays with its number
        words[-1].append(first, style)
        words += [Text.assemble((word, style)) for word in rest]
    return words


def _text(line: Line) -> Text:
    return Text(" ").join(_words(line))


def _heading(name: str) -> tuple[str, str]:
    """A column's name on two lines, to keep tables narrow."""
    name = printable(name)
    top, *bottom = re.split(r" (?=per |in all$|\()", name, maxsplit=1)
    if bottom:
        return top, bottom[0]
    words = name.split(" ")
    splits = [(" ".join(words[:index]), " ".join(words[index:])) for index in range(len(words))]
    return splits[0] if len(name) <= _LONGEST_HEADING else min(splits, key=lambda pair: max(map(len, pair)))


def _runs_on(previous: Block | None, block: Block) -> bool:
    """Whether a block needs no blank line above it."""
    follows_small_print = isinstance(previous, Bullets) and previous.is_small_print
    if isinstance(block, Bullets):
        return (previous is None and not block.title) or (follows_small_print and block.is_small_print)
    return isinstance(block, Command) and (follows_small_print or isinstance(previous, Command))


@dataclass(frozen=True, kw_only=True)
class _Page:
    width: int
    wraps: bool
    top: int | None
    room: int = MOST_SITES
    hint: str = _HINT

    def of(self, view: View) -> list[Text]:
        return list(self._lines(view))

    def _lines(self, view: View) -> Iterator[Text]:
        yield from self._wrapped(view.verdict)
        if len(view.sections) == 1 and not view.sections[0].title:
            yield from self._blocks([*view.sections[0].blocks, *view.closing])
            return
        for section in view.sections:
            if section.title:
                title = f"── {printable(section.title)} "
                yield Text()
                yield Text(title + "─" * (min(self.width, 80) - cell_len(title)), "bold")
            yield from self._blocks(section.blocks)
        if view.closing and len(view.sections) > 1:
            yield Text()
            yield Text("─" * min(self.width, 80), "bold")
        yield from self._blocks(view.closing)

    def _blocks(self, blocks: Sequence[Block]) -> Iterator[Text]:
        for previous, block in zip([None, *blocks], blocks, strict=False):
            if not _runs_on(previous, block):
                yield Text()
            match block:
                case Paragraph():
                    yield from self._wrapped(block.line)
                case Bullets() if block.is_small_print or not block.title:
                    for item in short_list(block, self.top, _HINT).items:
                        yield from self._wrapped(item, "", _GAP)
                case Bullets():
                    yield from self._wrapped([Strong(block.title)])
                    for item in short_list(block, self.top, _HINT).items:
                        yield from self._wrapped(item, "  - ", "    ")
                case Command():
                    yield from self._wrapped([Strong(block.title), ": ", Code(block.text)], "", _GAP)
                case Table() if block.folded and not block.lists_sites and self.top != 0:
                    yield from self._wrapped([Strong(block.title), f": {len(block.rows)} rows ({_HINT})."])
                case Table():
                    table = short_table(block, self.top, self.hint, self.room)
                    remarks = "; ".join(filter(None, [table.origin, table.hint]))
                    yield from self._wrapped([Strong(table.title), f" ({remarks})" * bool(remarks)])
                    yield from self._table(table)

    def _wrapped(self, line: Line, first: str = "", rest: str = "") -> Iterator[Text]:
        opening, *words = _words(line)
        current = Text(first) + opening
        for word in words:
            if self.wraps and current.cell_len + 1 + word.cell_len > self.width:
                yield current
                current = Text(rest) + word
            else:
                current.append(" ").append_text(word)
        yield current

    def _table(self, table: Table) -> Iterator[Text]:
        if not (table.columns and table.rows):
            return
        rows: list[Row] = [*table.rows, *filter(None, [table.total])]
        body = [[_text(c.show(cell)) for c, cell in zip(table.columns, r.cells, strict=True)] for r in rows]
        head = [[Text(printable(column.name), "dim") for column in table.columns]]
        if sum(_widths([*head, *body])) + len(_GAP) * len(table.columns) > min(self.width, 120):
            headings = zip(*(_heading(column.name) for column in table.columns), strict=True)
            head = [[Text(name, "dim") for name in names] for names in headings]
        widths = _widths([*head, *body])
        if self.wraps:
            room = self.width - sum(widths[1:]) - len(_GAP) * len(widths)
            widths[0] = min(widths[0], max(room, _NARROWEST_FIRST_COLUMN))
        yield from (_aligned(table, cells, widths) for cells in head if any(cells))
        for row, cells in zip(rows, body, strict=True):
            if row.heading:
                yield from self._wrapped(row.heading, " ", _GAP * 2)
            if cells[0].cell_len > widths[0]:  # a long name gets a line of its own and is never cut
                yield from self._wrapped(table.columns[0].show(row.cells[0]), _GAP, _GAP)
                cells[0] = Text()
            yield _aligned(table, cells, widths)
            for detail in self._packed(row.details) if row.site else row.details:
                yield from self._wrapped(detail, " " * 6, " " * 8)

    def _packed(self, details: Sequence[Line]) -> list[Line]:
        """Short details share a line."""
        lines: list[Line] = []
        for detail in details:
            if lines and _text(both := [*lines[-1], " · ", *detail]).cell_len + 6 <= self.width:
                lines[-1] = both
            else:
                lines.append(detail)
        return lines


def _widths(rows: Sequence[Sequence[Text]]) -> list[int]:
    return [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]


def _aligned(table: Table, cells: Sequence[Text], widths: Sequence[int]) -> Text:
    line = Text()
    for column, cell, width in zip(table.columns, cells, widths, strict=True):
        padding = " " * (width - cell.cell_len)
        line.append_text(Text.assemble(_GAP, *((padding, cell) if column.spell else (cell, padding))))
    return line
