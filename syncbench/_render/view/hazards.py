"""What a fix can leave in place of a sync: a race, or a stall."""

from collections.abc import Sequence

from msgspec.structs import replace

from syncbench._advice import STALLS
from syncbench._diff.diff import Diff, diff, per_step
from syncbench._record.result import Race, Run, Site
from syncbench._render.blocks import Aside, Block, Bullets, Code, Column, Line, Paragraph, Row, Strong, prose
from syncbench._render.view import columns, frames, ranking, sites
from syncbench._text.races import WORDING
from syncbench._text.stalls import UNCONFIRMED, WARM_UP
from syncbench._text.units import counted, number


def race_list(runs: Sequence[Run]) -> list[Block]:
    shown: list[Block] = []
    for kind, words in WORDING.items():
        rows = [_race_row(race, run, runs) for run in runs for race in run.races if race.kind == kind]
        if rows:
            headings = [Column(words.title), Column("variant"), columns.count("times")]
            shown.append(Paragraph([Strong("Race", "bad"), ": ", *prose(words.remedy)]))
            shown += columns.table("Races", runs, headings, rows)
    return shown


def _race_row(race: Race, run: Run, runs: Sequence[Run]) -> Row:
    details = [
        sites.source(race.later.statement),
        sites.reference("called from", race.later_caller) if race.later_caller else [],
        sites.reference(WORDING[race.kind].earlier, race.earlier),
        sites.reference("called from", race.earlier_caller) if race.earlier_caller else [],
    ]
    cells = [[sites.place(race.later)], [run.variant] if len(runs) > 1 else None, race.count]
    return Row(cells, [line for line in details if line])


def stall_list(runs: Sequence[Run], step: str = "step") -> list[Block]:
    rows = [
        sites.site_row(
            [stall],
            [[run.variant] if len(runs) > 1 else None, per_step(run, [stall]), stall.count],
            [_size(stall), _news(stall), sites.rhythm(run, [stall], step)],
        )
        for run in reversed(runs)
        for stall in sorted(_recurring(run), key=lambda stall: (-stall.per_step, -stall.count))
    ]
    headings = [
        Column("site"),
        Column("variant"),
        columns.count(f"stalls per {step}"),
        columns.count("stalls in all"),
    ]
    kinds = dict.fromkeys(stall.kind for run in runs for stall in _recurring(run) if stall.kind in STALLS)
    remedies = [Paragraph([Strong("Stall", "warning"), ": ", *prose(STALLS[kind])]) for kind in kinds]
    warm_ups = {stall.op: run.source for run in runs for stall in _recurring(run) if stall.op in WARM_UP}
    for op, source in warm_ups.items():
        remedy = WARM_UP[op] + (f" {UNCONFIRMED}" if source == "sim" else "")
        remedies.append(Paragraph([Strong("Stall", "warning"), ": ", *prose(remedy)]))
    return [
        *columns.table("Stalls, which are not counted as syncs", runs, headings, rows),
        *remedies,
        *_one_offs(runs[-1]),
    ]


def _recurring(run: Run) -> list[Site]:
    return [stall for stall in run.stalls if frames.recurs(stall) or not ranking.has_loop(run)]


def _one_offs(run: Run) -> list[Block]:
    """Trainers empty the cache as they start and end, and that is no news."""
    recurring = _recurring(run)
    items = [
        Aside(
            [
                f"{counted(stall.count, 'stall')} outside the loops at ",
                Code(stall.label),
                ": ",
                *sites.source(stall.statement),
            ]
        )
        for stall in run.stalls
        if stall not in recurring
    ]
    return [Bullets("Other stalls", items, least_shown=3, is_small_print=True)] if items else []


def _size(stall: Site) -> Line:
    return [f"up to {number(stall.nbytes / 2**20)} MiB"] if stall.nbytes else []


def _news(stall: Site) -> Line:
    return [f"last cause: {stall.changes}"] if stall.changes else []


def stall_clause(runs: Sequence[Run]) -> Line:
    """For a verdict, since a sync that only became a stall is no gain."""
    if len(runs) == 1:
        count = sum(stall.count for stall in _recurring(runs[0]))
        return [Strong(counted(count, "stall"), "warning")] if count else []
    change = _stall_diff(runs[0], runs[-1])
    if change.grown:
        return [
            Strong(f"but new stalls at {counted(len(change.grown), 'site')} still hold the host", "warning")
        ]
    return [Strong(f"fewer stalls at {counted(len(change.shrunk), 'site')}", "good")] if change.shrunk else []


def _stall_diff(before: Run, after: Run) -> Diff:
    return diff(replace(before, sites=_recurring(before)), replace(after, sites=_recurring(after)))
