"""A case: its variants side by side."""

from collections.abc import Sequence

from syncbench._compare.diff import per_step
from syncbench._record import result as record
from syncbench._record.result import Ratio, Run, Times
from syncbench._render import origin
from syncbench._render.blocks import Block, Bullets, Cell, Code, Column, Line, Paragraph, Row, Table, joined
from syncbench._render.subjects import Subject, blocked_per_step_us
from syncbench._render.units import duration, number
from syncbench._render.view import checks, sites


def blocks(subject: Subject) -> list[Block]:
    own_tables = subject.case.tables if subject.case else []
    return [
        _variant_table(subject),
        *_queued_work(subject.runs),
        *ratio_list(subject),
        *_site_table(subject),
        *checks.check_table(subject.runs),
        *(_own_table(table, subject.runs) for table in own_tables),
    ]


def _variant_table(subject: Subject) -> Table:
    columns = [
        Column("variant"),
        Column(f"syncs per {subject.step}", number),
        Column("time per call", duration),
        Column(f"time per {subject.step}", duration),
        Column("checks"),
    ]
    rows = []
    for run in subject.runs:
        times = run.times or Times()
        rows.append(
            Row(
                [
                    [Code(run.variant)],
                    per_step(run, run.sites),
                    times.call_us,
                    times.step_us,
                    checks.tally(run),
                ]
            )
        )
    has_times = any(row.cells[2] is not None or row.cells[3] is not None for row in rows)
    return Table(
        "Variants", origin.of_figures(subject.runs, times=has_times), columns, rows
    ).without_unknown_columns()


def _queued_work(runs: Sequence[Run]) -> list[Block]:
    queued = {run.queued_us for run in runs if run.queued_us and run.times}
    if len(queued) != 1:
        return []
    text = (
        f"Each call finds {duration(queued.pop())} of device work queued. A call's time is how long it holds "
        "the host; a step's includes that work, which has to run either way."
    )
    return [Paragraph([text])]


def ratio_list(subject: Subject) -> list[Block]:
    def spelled(what: str, ratio: Ratio | None) -> Line:
        if ratio is None:
            return []
        return [f"per {what} {ratio.median:.3g}× ({ratio.low:.3g} to {ratio.high:.3g}), {ratio.verdict}"]

    items: list[Line] = []
    for run in subject.runs:
        times = run.times or Times()
        if line := joined("; ", [spelled("call", times.call_ratio), spelled(subject.step, times.step_ratio)]):
            items.append([Code(run.variant), ": ", *line])
    title = f"Time relative to {subject.runs[0].variant} ({origin.of_times(subject.runs)}; median and 95% interval)"
    return [Bullets(title, items)] if items else []


def _site_table(subject: Subject) -> list[Block]:
    columns = [
        Column("site"),
        Column("variant"),
        Column(f"syncs per {subject.step}", number),
        Column(f"blocked per {subject.step}", duration),
        Column(f"saved per {subject.step}", duration),
    ]
    rows = []
    for run in subject.runs:
        for site in run.sites:
            saved_us = site.saving.per_step_us if site.saving else None
            cells: list[Cell] = [
                [run.variant],
                per_step(run, [site]),
                blocked_per_step_us(run, site.blocked_us),
                saved_us,
            ]
            more = [sites.rhythm([site], subject.step), *sites.saving_caveats(site.saving)]
            rows.append(sites.site_row([site], cells, more))
    if not rows:
        return []
    has_times, has_savings = (any(row.cells[index] is not None for row in rows) for index in (3, 4))
    where_from = origin.of_figures(subject.runs, times=has_times, savings=has_savings)
    return [Table("Sites", where_from, columns, rows).without_unknown_columns()]


def _own_table(table: record.Table, runs: Sequence[Run]) -> Table:
    width = max([len(table.columns), *map(len, table.rows)])
    cells: list[list[Cell]] = [
        [[cell] if isinstance(cell, str) else cell for cell in (*row, *[""] * (width - len(row)))]
        for row in table.rows
    ]
    names = [*table.columns, *[""] * (width - len(table.columns))]
    columns = [
        Column(name, number if any(isinstance(row[index], int | float) for row in cells) else None)
        for index, name in enumerate(names)
    ]
    return Table(table.title, origin.of_values(runs), columns, [Row(row) for row in cells])
