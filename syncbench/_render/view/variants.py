"""A case: its variants side by side."""

import re
from collections.abc import Sequence

from syncbench._diff.diff import per_step
from syncbench._record import result as record
from syncbench._record.result import Ratio, Run, Times
from syncbench._render import origin
from syncbench._render.blocks import Block, Bullets, Cell, Code, Column, Line, Paragraph, Row, Table, joined
from syncbench._render.subjects import Subject, blocked_per_step_us, by_cost, saved_us
from syncbench._render.view import checks, columns, sites
from syncbench._text.units import duration


def blocks(subject: Subject) -> list[Block]:
    own_tables = subject.case.tables if subject.case else []
    return [
        *_variant_table(subject),
        *ratio_list(subject),
        *_end_of_sweep(subject),
        *_site_table(subject),
        *checks.check_table(subject.runs),
        *(_own_table(table, subject.runs) for table in own_tables),
    ]


def _variant_table(subject: Subject) -> list[Block]:
    has_odd_steps = any(site.count != site.per_step * run.steps for run in subject.runs for site in run.sites)
    headings = [
        Column("variant"),
        columns.count(f"syncs per {subject.step}"),
        columns.count("syncs in all"),
        columns.time("time per call"),
        columns.time(f"time per {subject.step}"),
        Column("checks"),
    ]
    rows = []
    for run in subject.runs:
        times = run.times or Times()
        counts = [per_step(run, run.sites), run.syncs if has_odd_steps and run.steps else None]
        rows.append(Row([[Code(run.variant)], *counts, times.call_us, times.step_us, checks.tally(run)]))
    queued = {run.queued_us for run in subject.runs if run.queued_us and run.times}
    title = "Variants"
    if len(queued) == 1:
        title += f", with {duration(queued.pop())} of device work queued before each call"
    return columns.table(title, subject.runs, headings, rows)


def _end_of_sweep(subject: Subject) -> list[Block]:
    """The sweep's lesson, for readers who get no plot."""
    first, last = subject.runs[0], subject.runs[-1]
    if not (first.sweep and last.sweep) or first.syncs == last.syncs:
        return []
    before, after = first.sweep[-1], last.sweep[-1]
    gain_us = before.step_us - after.step_us
    text = (
        f"With {duration(after.queued_us)} queued, a call goes from {duration(before.call_us)} to "
        f"{duration(after.call_us)}, and a {subject.step} of {duration(before.step_us)} "
        f"{'gains' if gain_us >= 0 else 'loses'} {duration(abs(gain_us))} ({origin.of_times([first, last])})."
    )
    return [Paragraph([text])]


def explanation(subjects: Sequence[Subject]) -> list[Block]:
    """What the times of cases mean, said once."""
    if not any(run.times and run.times.call_us is not None for s in subjects for run in s.runs):
        return []
    text = (
        "Time per call is how long the host is held. Time per step includes the device's work, which has "
        "to run either way. So time blocked is not time saved."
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
    method = f"{origin.of_times(subject.runs)}; median and 95% interval"
    return [Bullets(f"Time relative to {subject.runs[0].variant} ({method})", items)] if items else []


def _site_table(subject: Subject) -> list[Block]:
    step = subject.step
    headings = [
        Column("site"),
        Column("variant"),
        columns.count(f"syncs per {step}"),
        columns.time(f"blocked per {step}"),
        columns.saving(f"saved per {step}"),
    ]
    rows = []
    for run in subject.runs:
        for site in by_cost(run):
            times = [blocked_per_step_us(run, site.blocked_us), saved_us(site.saving)]
            details = [sites.rhythm(run, [site], step), *sites.site_caveats(run, site)]
            rows.append(sites.site_row([site], [[run.variant], per_step(run, [site]), *times], details))
    return columns.table("Sites", subject.runs, headings, rows)


def _own_table(table: record.Table, runs: Sequence[Run]) -> Table:
    rows: list[list[Cell]] = [[[c] if isinstance(c, str) else c for c in row] for row in table.rows]
    headings = [
        columns.count(name) if all(_is_figure(row[index]) for row in table.rows) else Column(name)
        for index, name in enumerate(table.columns)
    ]
    return Table(table.title, origin.of_values(runs), headings, [Row(row) for row in rows])


def _is_figure(cell: str | float) -> bool:
    return not isinstance(cell, str) or bool(re.fullmatch(r"[-+\d.,e]*%?", cell))
