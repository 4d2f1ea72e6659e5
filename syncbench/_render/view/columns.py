"""Tables of figures, which name the origin of just those figures that they hold."""

from collections.abc import Sequence
from dataclasses import replace

from syncbench._record.result import Run
from syncbench._render import origin
from syncbench._render.blocks import Block, Column, Row, Table
from syncbench._text.units import duration, number


def count(name: str, *, adds_up: bool = False) -> Column:
    return Column(name, number, adds_up)


def time(name: str, *, adds_up: bool = False) -> Column:
    return Column(name, duration, adds_up)


def saving(name: str) -> Column:
    """It has no total: removing two syncs can save more, or less, than the sum of their savings."""
    return Column(name, duration, is_estimate=True)


def table(
    title: str,
    runs: Sequence[Run],
    columns: Sequence[Column],
    rows: Sequence[Row],
    *,
    folded: bool = False,
    fits_screen: bool = False,
) -> list[Block]:
    """Columns with no known figure are left out, and so is a table with no rows.

    With `fits_screen`, its sites are grouped, and as few are shown as the screen needs.
    """
    kept = [index for index in range(len(columns)) if any(row.cells[index] is not None for row in rows)]
    columns = [columns[index] for index in kept]
    rows = [replace(row, cells=[row.cells[index] for index in kept]) for row in rows]
    where_from = origin.of_figures(
        runs,
        times=any(column.spell is duration for column in columns),
        savings=any(column.is_estimate for column in columns),
    )
    has_figures = any(column.spell for column in columns)
    built = Table(title, where_from * has_figures, columns, rows, folded)
    return [replace(built, least_shown=3, groups_sites=True) if fits_screen else built] if rows else []
