"""A long table or list cut to what matters most. What is left out is counted, and stays in the totals."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from syncbench._render.blocks import Aside, Block, Bullets, Caller, Line, Row, Table
from syncbench._text.units import counted, listed

MOST_SITES = 10
"""What a report shows of each table unless it is asked for more."""
_LONGEST_OWNERS = 32
_MOST_LARGE, _LARGE_SHARE, _FEW_SYNCS = 3, 0.1, 10


def short_table(table: Table, top: int | None, hint: str, room: int = MOST_SITES) -> Table:
    """The first `top` sites, or all for 0. With None, as many as there is `room` for.

    `hint` tells the reader where the others are.
    """
    if not table.lists_sites:
        return table
    rows = [row for row in table.rows if not row.is_sum]
    routine = [row for row in rows if row.site and row.site.is_routine]
    ordinary = [row for row in rows if not (row.site and row.site.is_routine)]
    if not ordinary:
        ordinary, routine = routine, []
    if top is None:
        count = max(room, table.least_shown)
        # To count a single site takes nearly as much room as to show it.
        count = len(ordinary) if len(ordinary) <= count + (room == MOST_SITES) else count
    else:
        count = top or len(rows)
    shown = _with_largest([*ordinary, *routine], count) if top is None else [*ordinary, *routine][:count]
    kept = set(map(id, shown))
    folded = []
    if rest := [row for row in ordinary if id(row) not in kept]:
        folded.append(table.sum_of(rest, [counted(len(rest), "more site") + _owners(rest)]))
    if rest := [row for row in routine if id(row) not in kept]:
        name = f"set-up and checkpoint copies at {counted(len(rest), 'site')}"
        folded.append(table.sum_of(rest, [name]))
    laid_out = _grouped(shown) if table.groups_sites else _with_callers(shown)
    sums = [row for row in table.rows if row.is_sum]
    return replace(table, rows=[*laid_out, *folded, *sums], hint=hint if folded else "")


def _with_largest(rows: Sequence[Row], count: int) -> list[Row]:
    """The first rows, and the few largest wherever they stand: the order goes by time and rhythm."""
    sizes = [row.site.size if row.site else 0 for row in rows]
    least = max(min(_LARGE_SHARE * sum(sizes), max(sizes[:count], default=0) + 1), _FEW_SYNCS)
    large = set(sorted(range(len(rows)), key=lambda index: -sizes[index])[:_MOST_LARGE])
    return [
        row for index, row in enumerate(rows) if index < count or (index in large and sizes[index] >= least)
    ]


def short_list(bullets: Bullets, top: int | None, hint: str) -> Bullets:
    if bullets.least_shown is None or top == 0:
        return bullets
    count = max(bullets.least_shown, top or 0)
    if len(bullets.items) <= count + 1:
        return bullets
    return replace(bullets, items=[*bullets.items[:count], [f"{len(bullets.items) - count} more; {hint}."]])


def without_asides(blocks: Sequence[Block]) -> Iterator[Block]:
    for block in blocks:
        match block:
            case Bullets():
                if items := _essential(block.items):
                    yield replace(block, items=items)
            case Table():
                kept = [index for index, column in enumerate(block.columns) if not column.is_aside]
                labels = Counter(tuple(row.site.labels) for row in block.rows if row.site)
                # Only their asides tell two sites at one line apart.
                twins = {label for label, count in labels.items() if count > 1}
                rows = [_essential_row(row, kept, twins) for row in block.rows]
                yield replace(block, columns=[block.columns[index] for index in kept], rows=rows)
            case _:
                yield block


def _essential(lines: Sequence[Line]) -> list[Line]:
    return [line for line in lines if not isinstance(line, Aside)]


def _essential_row(row: Row, columns: Sequence[int], twins: set[tuple[str, ...]]) -> Row:
    site = row.site
    details = row.details if site and tuple(site.labels) in twins else _essential(row.details)
    if site and site.caller:
        site = replace(site, caller=Caller(site.caller.places))
    return replace(row, cells=[row.cells[index] for index in columns], details=details, site=site)


def _owners(rows: Sequence[Row]) -> str:
    """As many as are short enough not to widen the table."""
    owners = [owner for owner, _ in Counter(row.site.owner if row.site else "" for row in rows).most_common()]
    text = listed(owners, len(owners))
    if len(text) > _LONGEST_OWNERS:
        text = f"{owners[0]} and elsewhere"
    return f" in {text}" if all(owners) and len(text) <= _LONGEST_OWNERS else ""


def _grouped(rows: Sequence[Row]) -> Iterator[Row]:
    """Each package or function stands where its first site would. Its heading names that site's caller."""
    groups: dict[Line, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.site.group if row.site else (), []).append(row)
    quoted: set[Caller] = set()
    for name, members in groups.items():
        shared = members[0].site.caller if name and members[0].site else None
        heading: Line = name if len(groups) > 1 or shared else ()
        if shared:
            heading = [*name, ", ", *_quote_once(shared, quoted)]
        first, *rest = _with_callers(list(_without_repeats(members)), quoted, shared)
        yield replace(first, heading=heading or ["no known line"] * (len(groups) > 1))
        yield from rest


def _without_repeats(rows: Sequence[Row]) -> Iterator[Row]:
    """A second site at one line does not quote it again."""
    yield rows[0]
    for above, row in pairwise(rows):
        is_repeat = row.cells[0] == above.cells[0] and row.details[:1] == above.details[:1]
        yield replace(row, details=row.details[1:]) if is_repeat and row.site and row.site.owner else row


def _with_callers(
    rows: Sequence[Row], quoted: set[Caller] | None = None, said: Caller | None = None
) -> Iterator[Row]:
    quoted = set() if quoted is None else quoted
    for row in rows:
        caller = row.site and row.site.caller
        is_news = caller and caller != said
        yield replace(row, details=[*row.details, _quote_once(caller, quoted)]) if caller and is_news else row


def _quote_once(caller: Caller, quoted: set[Caller]) -> Line:
    """Most sites in libraries are reached from one line, such as `trainer.train()`."""
    line = caller.places if caller in quoted else caller.in_full
    quoted.add(caller)
    return line
