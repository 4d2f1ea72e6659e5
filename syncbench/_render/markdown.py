"""A view as GitHub Markdown that fits one comment."""

import html
import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from syncbench._record.result import Result
from syncbench._render.blocks import Block, Bullets, Code, Command, Line, Paragraph, Row, Strong, Table, View
from syncbench._render.shorten import short_table
from syncbench._render.subjects import Subject
from syncbench._render.view import pull_request
from syncbench._render.view import view as view_of
from syncbench._text.escape import markdown_block, markdown_code, markdown_text
from syncbench._text.units import clipped, counted, number

COMMENT_LIMIT = 65_536
PULL_REQUEST_LINES = 25
SIGNATURE = "<!-- Written by syncbench. -->"

Images = Sequence[tuple[str, str]]
"""The file name and the description of each plot of one section."""

_LONGEST_PIECE = 1000
_MOST_OPEN_ROWS = 15


def markdown(result: Result) -> str:
    return render(view_of(result))


def for_pull_request(result: Result, subject: Subject) -> str:
    """A comparison in `PULL_REQUEST_LINES` at most. It lists as many sites as that leaves room for."""
    for most_sites in range(PULL_REQUEST_LINES, 0, -1):
        blocks = pull_request.blocks(result, subject, most_sites)
        text = "\n\n".join(_block(block, PULL_REQUEST_LINES, None) for block in blocks) + f"\n{SIGNATURE}\n"
        if text.count("\n") <= PULL_REQUEST_LINES:
            break
    return text


def render(
    view: View, images: Sequence[Images] = (), limit: int = COMMENT_LIMIT, top: int | None = None
) -> str:
    """As much of the view as fits `limit` bytes. Rows go first, then sections; both are counted.

    Of a table of sites, the first `top` stand open and the whole is folded.
    """
    # No row is shorter than ten bytes, so it is no use to try more than this.
    rows, sections = limit // 10, len(view.sections)
    while True:
        text = "\n\n".join(_document(view, images, rows, sections, top)) + "\n"
        excess = len(text.encode()) / limit
        if excess <= 1 or not (rows or sections):
            return text
        if rows > 5 or not sections:
            rows = int(min(rows, _longest(view)) / max(excess, 1.05))
            rows = max(rows, 5) if sections else rows
        else:
            sections = int(sections / max(excess, 1.05))


def _longest(view: View) -> int:
    blocks = [*view.closing, *(block for section in view.sections for block in section.blocks)]
    tables = [len(block.rows) for block in blocks if isinstance(block, Table)]
    return max([0, *tables, *(len(block.items) for block in blocks if isinstance(block, Bullets))])


def _document(
    view: View, images: Sequence[Images], rows: int, sections: int, top: int | None
) -> Iterator[str]:
    yield _paragraph(view.verdict)
    for index, section in enumerate(view.sections[:sections]):
        if section.title:
            yield f"## {_line([section.title])}"
        yield from (_block(block, rows, top) for block in section.blocks)
        if index < len(images) and images[index]:
            shown = "\n\n".join(f"![{_line([title])}]({quote(name)})" for name, title in images[index])
            yield _folded("Plots", shown)
    if cut := len(view.sections) - sections:
        yield f"{counted(cut, 'more section')} did not fit here; report.html has them all."
    if view.closing and len(view.sections) > 1:
        yield "---"
    yield from (_block(block, rows, top) for block in view.closing)
    yield SIGNATURE


def _block(block: Block, rows: int, top: int | None) -> str:
    match block:
        case Paragraph():
            return _paragraph(block.line)
        case Command():
            return f"{_line([Strong(block.title)])}\n\n{markdown_block(clipped(block.text, 8000))}"
        case Bullets():
            items = [_paragraph(item) for item in block.items[:rows]]
            if len(block.items) > rows:
                items.append(f"{number(len(block.items) - rows)} more did not fit here.")
            body = "\n".join(f"- {item}" for item in items)
            if block.folded or len(items) > _MOST_OPEN_ROWS:
                return _folded(block.title or "Summary", body)
            return f"{_line([Strong(block.title)])}\n\n{body}".lstrip()
        case Table(title=""):
            return _table(block, rows)
        case Table():
            origin = f" ({block.origin})" * bool(block.origin)
            if block.folded:
                return _folded(
                    f"{block.title}: {counted(len(block.rows), 'row')}{origin}", _whole_table(block, rows)
                )
            return f"{_line([Strong(block.title), origin])}\n\n{_long_table(block, rows, top)}"


def _long_table(table: Table, rows: int, top: int | None) -> str:
    """The top of a long table stays open, and the whole of it folds."""
    if table.lists_sites:
        short = short_table(table, top, "folded below")
        if not short.hint:
            return _table(short, rows)
        opening = _table(short, rows)
    elif min(len(table.rows), rows) <= _MOST_OPEN_ROWS:
        return _table(table, rows)
    else:
        opening = _table(table, _MOST_OPEN_ROWS - 5, "more, folded below")
    whole = _folded(f"The whole table: {number(len(table.rows))} rows", _whole_table(table, rows))
    return f"{opening}\n\n{whole}"


def _whole_table(table: Table, rows: int) -> str:
    return _table(short_table(table, 0, ""), rows)


def _table(table: Table, rows: int, cut_label: str = "more, cut to fit") -> str:
    shown, cut = list(table.rows[:rows]), table.rows[rows:]
    if cut:
        shown.append(table.sum_of(cut, [Strong(f"{number(len(cut))} {cut_label}")]))
    shown += filter(None, [table.total])
    lines = [
        [_line([column.name]) for column in table.columns],
        ["--:" if column.spell else ":--" for column in table.columns],
        *(cells for row in shown for cells in _cells(table, row)),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cells(table: Table, row: Row) -> Iterator[list[str]]:
    """Those of its heading, if it has one, and its own."""
    cells = [_line(column.show(cell)) for column, cell in zip(table.columns, row.cells, strict=True)]
    if row.heading:
        yield [_line(row.heading), *[""] * len(cells[1:])]
    yield ["<br>".join([*cells[:1], *map(_line, row.details)]), *cells[1:]]


def _folded(summary: str, body: str) -> str:
    # Markdown is not read inside <summary>, but mentions are, so a name that needs care goes below it.
    summary = clipped(summary, _LONGEST_PIECE)
    if markdown_text(summary) != summary:
        summary, body = "Details", f"{markdown_text(summary)}\n\n{body}"
    return f"<details><summary>{html.escape(summary)}</summary>\n\n{body}\n\n</details>"


def _paragraph(line: Line) -> str:
    """A line that cannot start a list or an indented block."""
    return re.sub(r"^(\d*)([-+=]|(?<=\d)[.)](?= |$))", r"\1\\\2", _line(line).lstrip())


def _line(line: Line) -> str:
    parts = []
    for piece in line:
        text = clipped(piece if isinstance(piece, str) else piece.text, _LONGEST_PIECE)
        if isinstance(piece, Code):
            parts.append(markdown_code(text))
        elif isinstance(piece, Strong) and text.strip():
            parts.append(f"**{markdown_text(text.strip())}**")
        else:
            parts.append(markdown_text(text))
    return "".join(parts)
