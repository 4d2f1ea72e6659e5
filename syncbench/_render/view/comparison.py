"""Before and after: two revisions, two results or two traces."""

from collections.abc import Callable

from syncbench._compare.diff import STATUSES, Change, Status, Tally
from syncbench._record.result import Loop, Times
from syncbench._render import origin
from syncbench._render.blocks import Block, Cell, Code, Column, Line, Paragraph, Row, Strong, Table, Tone
from syncbench._render.subjects import Subject, side_name
from syncbench._render.units import duration, listed, number
from syncbench._render.view import checks, sites, variants

_TONES: dict[Status, Tone] = {"removed": "good", "added": "bad", "changed": "warning", "same": "plain"}


def blocks(subject: Subject) -> list[Block]:
    change = subject.diff
    verdicts = checks.check_table(subject.runs)
    return [
        *(Paragraph([Strong("Warning", "warning"), f": {text}"]) for text in change.warnings),
        _summary_table(subject),
        *variants.ratio_list(subject),
        *_change_table(subject),
        *_remaining_table(subject),
        *(
            verdicts
            or [
                Paragraph(["Whether the results stayed the same was ", Strong("not checked", "warning"), "."])
            ]
        ),
    ]


def _summary_table(subject: Subject) -> Table:
    step, sides = subject.step, (subject.diff.before, subject.diff.after)

    def row(name: str, figure: Callable[[Tally], float | None], spell: Callable[[float], str]) -> list[Row]:
        figures = [figure(side) for side in sides]
        cells = [None if value is None else [spell(value)] for value in figures]
        return [Row([[name], *cells])] if any(cells) else []

    def loop(side: Tally) -> Loop:
        return side.run.loop or Loop()

    def times(side: Tally) -> Times:
        return side.run.times or Times()

    def site_count(side: Tally) -> int:
        return sum(bool((c.before if side is sides[0] else c.after).sites) for c in subject.diff.changes)

    knows_blocked = any(site.blocked_us is not None for side in sides for site in side.sites)
    counts = [
        *row("syncs in all", lambda side: side.count, number),
        *row(f"syncs per {step}", lambda side: side.per_step, number),
        *row("sites", site_count, number),
        *row(
            "steps",
            lambda side: None if step == "update" and side.run.loop else side.run.steps or None,
            number,
        ),
        *row("updates", lambda side: loop(side).updates or None, number),
        *row("micro-batches", lambda side: loop(side).micro_batches or None, number),
    ]
    if any(loop(side).skipped_updates for side in sides):
        counts += row("skipped updates", lambda side: loop(side).skipped_updates, number)
    timings = [
        *row("time per call", lambda side: times(side).call_us, duration),
        *row(f"time per {step}", lambda side: times(side).step_us, duration),
        *row("wall time", lambda side: times(side).wall_us, duration),
        *row("GPU idle", lambda side: times(side).gpu_idle_us, duration),
        *row(
            "host blocked (not time saved)", lambda side: side.blocked_us if knows_blocked else None, duration
        ),
    ]
    columns = [Column(""), *(Column(side_name(run), number) for run in subject.runs)]
    return Table(
        "Before and after", origin.of_figures(subject.runs, times=bool(timings)), columns, counts + timings
    )


def _change_table(subject: Subject) -> list[Block]:
    """Each site that differs, and one row for the rest, so that the totals are the runs' own."""
    change = subject.diff
    differing, same = change.having("removed", "added", "changed"), change.having("same")
    if not differing:
        return []
    unit = f" per {subject.step}" * change.by_step
    columns = [Column("site"), Column("change")]
    columns += [Column(side + unit, number, adds_up=True) for side in ("before", "after")]
    rows = [_change_row(subject, one) for one in differing]
    if same:
        sizes = [
            sum(change.size(side(one)) for one in same) for side in (lambda c: c.before, lambda c: c.after)
        ]
        rows.append(Row([[f"{len(same)} other site{'s' * (len(same) > 1)}"], ["same"], *sizes]))
    tallies = [f"{len(found)} {status}" for status in STATUSES[:-1] if (found := change.having(status))]
    return [Table(f"Sites: {listed(tallies)}", origin.of_figures(subject.runs, times=False), columns, rows)]


def _change_row(subject: Subject, one: Change) -> Row:
    size = subject.diff.size
    cells: list[Cell] = [[Strong(one.status, _TONES[one.status])], size(one.before), size(one.after)]
    found = one.after.sites or one.before.sites
    return sites.site_row(found, cells, [_former_file(one), sites.rhythm(found, subject.step)])


def _former_file(one: Change) -> Line:
    former = one.before.sites[0].file if one.before.sites else None
    return ["was in ", Code(former)] if former and former != one.site.file else []


def _remaining_table(subject: Subject) -> list[Block]:
    remaining = [one for one in subject.diff.changes if one.after.sites]
    if not remaining:
        return [Paragraph(["No syncs remain."])]
    remaining.sort(key=lambda one: (-(one.after.per_step or 0), -one.after.count))
    columns = [
        Column("site"),
        Column(f"per {subject.step}", number, adds_up=True),
        Column("syncs in all", number, adds_up=True),
    ]
    rows = [
        sites.site_row(
            one.after.sites,
            [one.after.per_step, one.after.count],
            [_former_file(one), sites.rhythm(one.after.sites, subject.step) if one.after.run.steps else []],
        )
        for one in remaining
    ]
    where_from = origin.of_figures(subject.runs[-1:], times=False)
    return [
        Table("Syncs that remain", where_from, columns, rows, folded=len(rows) > 5).without_unknown_columns()
    ]
