"""A file that a program wrote, as values that each have a place and belong to a column."""

import csv
import io
import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Literal

from syncbench._same_results.words import in_any_order, number_in

_TABLE_SUFFIXES = (".csv", ".tsv")
_SEPARATORS = "\t;|,"
"""The comma comes last, since the others may stand between numbers that have one."""

Form = Literal["JSON", "CSV", "text", "data"]
Place = tuple[str | int, ...]
"""Keys, and positions counted from 0."""


@dataclass(frozen=True)
class Cells:
    form: Form
    values: dict[Place, Any]
    """For text, its lines."""
    has_rows: bool = False
    """A place starts with its row."""
    line_numbers: Sequence[int] = ()
    """Where each line stood, if they have been sorted."""

    def in_any_order(self) -> "Cells":
        lines = list(self.values.values())
        order = in_any_order(lines)
        values: dict[Place, Any] = {(row,): lines[index] for row, index in enumerate(order)}
        return Cells(self.form, values, has_rows=True, line_numbers=[index + 1 for index in order])

    def in_rows(self) -> "Cells":
        """JSON Lines with a single line is JSON too."""
        if self.has_rows:
            return self
        return Cells(self.form, {(0, *place): value for place, value in self.values.items()}, has_rows=True)


def cells_of(name: str, content: bytes, *, as_text: bool = False) -> Cells:
    try:
        text = content.decode(json.detect_encoding(content), "surrogateescape")
    except UnicodeDecodeError:
        text = content.decode("latin-1")
    lines = io.StringIO(text, newline=None).read().removesuffix("\n").split("\n")
    if not as_text:
        if PurePath(name.removesuffix(".gz")).suffix.lower() in _TABLE_SUFFIXES and (table := _table(text)):
            return Cells("CSV", table, has_rows=True)
        for has_rows, documents in ((False, [text]), (True, list(filter(str.strip, lines)))):
            try:
                parsed = [json.loads(document) for document in documents]  # msgspec would refuse NaN
                return Cells("JSON", dict(_leaves(parsed if has_rows else parsed[0], ())), has_rows)
            except (ValueError, RecursionError):
                continue
    return Cells(
        "text", {(number,): line for number, line in enumerate(lines if text else ())}, has_rows=True
    )


def column_of(place: Place) -> Place:
    """The first position counts steps or rows. A later one tells a row's fields apart."""
    first = next((index for index, part in enumerate(place) if isinstance(part, int)), len(place))
    return place[:first] + place[first + 1 :]


def _leaves(value: Any, place: Place) -> Iterator[tuple[Place, Any]]:
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*place, key))
    else:
        yield place, value


def _table(text: str) -> dict[Place, Any] | None:
    try:
        splits = {separator: _rows(text, separator) for separator in _SEPARATORS}
    except csv.Error:
        return None
    separator = min(splits, key=lambda one: _header_row(splits[one]))
    separator = separator if _usual_width(splits[separator]) > 1 else ","
    rows = [row for row in splits[separator] if row[0] != "sep="]  # Excel's hint
    width = _usual_width(rows)

    def value(cell: str) -> Any:
        number = number_in(cell if separator == "," else cell.replace(",", "."))
        return cell if number is None else number

    # What stands above the header is a title. It is compared too, but shifts no row.
    top = next((index for index, row in enumerate(rows) if len(row) >= width and not _is_title(row)), 0)
    values: dict[Place, Any] = {
        ("title", index): " ".join(row).strip() for index, row in enumerate(rows[:top])
    }
    has_header = len(rows) > top + 1 and all(isinstance(value(cell), str) for cell in rows[top])
    header = rows[top] if has_header else []
    names = {index: name for index, name in enumerate(header) if name and header.count(name) == 1}
    for number, row in enumerate(rows[top + has_header :]):
        for index, cell in enumerate(row):
            if cell:
                values[number, names.get(index, f"column {index + 1}")] = value(cell)
    return values


def _header_row(rows: list[list[str]]) -> float:
    """The first that is as wide as most. A separator that only some fields hold gets there later."""
    width = _usual_width(rows)
    return next(index for index, row in enumerate(rows) if len(row) == width) if width > 1 else math.inf


def _is_title(row: list[str]) -> bool:
    """A spreadsheet pads a title with empty cells."""
    return len(row) > 2 and not any(row[1:])


def _rows(text: str, separator: str) -> list[list[str]]:
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    return [cells for row in rows if any(cells := [cell.strip() for cell in row])]


def _usual_width(rows: list[list[str]]) -> int:
    widths = Counter(map(len, rows))
    return max(widths, key=lambda width: (widths[width], width), default=0)
