"""One program or one set of traces."""

from collections import Counter
from collections.abc import Sequence

from syncbench._compare.diff import per_step
from syncbench._record.result import PHASES, Phase, Rank, Run, Site, Times
from syncbench._render import origin
from syncbench._render.blocks import Block, Cell, Column, Line, Paragraph, Row, Strong, Table
from syncbench._render.subjects import Subject, by_cost
from syncbench._render.units import counted, duration, listed, number
from syncbench._render.view import checks, sites

_STEP_MEANS = {
    "marked": "A step ends at each mark.",
    "module": "With no optimizer, a step is an outermost module call.",
}


def blocks(subject: Subject) -> list[Block]:
    [run] = subject.runs
    step = subject.step
    return [
        *_loop(run, step),
        *([] if run.source == "trace" else _phase_table(run, step)),
        *_time_table(run, step),
        *_rank_table(run, step),
        *(_site_table(title, run, group, step) for title, group in _site_groups(run, step).items() if group),
        *checks.check_table([run]),
    ]


def _loop(run: Run, step: str) -> list[Block]:
    parts = [counted(run.steps, step)] if run.steps and not (run.loop and step == "update") else []
    if (loop := run.loop) and (loop.updates or loop.micro_batches):
        skipped = "" if loop.skipped_updates is None else f" ({number(loop.skipped_updates)} skipped)"
        parts += [counted(loop.micro_batches, "micro-batch"), counted(loop.updates, "update") + skipped]
    if not parts:
        return []
    means = "" if run.source == "trace" else _STEP_MEANS.get(run.step_basis or "", "")
    return [Paragraph([f"It ran {listed(parts)}{' on each rank' * _ranks_ran_alike(run)}. {means}".strip()])]


def _ranks_ran_alike(run: Run) -> bool:
    return len(run.ranks) > 1 and len({rank.steps for rank in run.ranks}) == 1


def _phase_table(run: Run, step: str) -> list[Block]:
    if not run.steps or not run.sites or any(sum(site.phases.values()) != site.count for site in run.sites):
        return []
    periodic_steps = sorted({index for site in run.sites for index in site.periodic_steps})
    remarks: dict[Phase, str] = {
        "steady": f"{number(run.syncs_per_step)} in a typical {step}",
        "periodic": sites.at_steps(periodic_steps, step),
    }
    counts = sum((Counter(site.phases) for site in run.sites), Counter[Phase]())
    rows = [
        Row([[sites.phase_name(phase, step)], counts[phase], [remarks.get(phase, "")]]) for phase in PHASES
    ]
    columns = [Column("phase"), Column("syncs", number, adds_up=True), Column("")]
    return [Table("Syncs by phase", origin.of_figures([run], times=False), columns, rows)]


def _time_table(run: Run, step: str) -> list[Block]:
    times, saving = run.times or Times(), run.saving
    each = f" per {step}" * (run.steps > 0)
    over_ranks = ", summed over ranks" * (len(run.ranks) > 1)
    figures = [
        ("wall time", times.wall_us, ""),
        (f"time per {step}", times.step_us, ""),
        ("GPU busy", times.gpu_busy_us, ""),
        ("GPU idle", times.gpu_idle_us, "no kernel or copy was running"),
        ("host blocked", run.blocked_us if run.sites else None, f"waiting in syncs{over_ranks}"),
        (
            f"saved{each}",
            saving.per_step_us if saving and run.sites else None,
            "estimate, with every sync removed",
        ),
        ("closing sync", times.closing_sync_us, "the profiler's own, so not a site"),
    ]
    rows = [
        Row([[name], us, [remark]], sites.saving_caveats(saving) if name.startswith("saved") else [])
        for name, us, remark in figures
        if us is not None
    ]
    title = f"Time, for rank {run.ranks[0].rank}" if len(run.ranks) > 1 and run.times else "Time"
    columns = [Column("figure"), Column("time", duration), Column("")]
    return [Table(title, origin.of_times([run]), columns, rows)] if rows else []


def _rank_table(run: Run, step: str) -> list[Block]:
    if len(run.ranks) < 2:
        return []
    columns = [
        Column("rank"),
        Column(f"{step}s", number),
        Column("syncs", number, adds_up=True),
        Column("host blocked", duration, adds_up=True),
        Column("GPU busy", duration),
        Column("GPU idle", duration),
        Column("wall time", duration),
    ]
    rows = []
    for rank in run.ranks:
        times = rank.times or Times()
        figures = [
            rank.steps,
            rank.syncs,
            rank.blocked_us,
            times.gpu_busy_us,
            times.gpu_idle_us,
            times.wall_us,
        ]
        rows.append(Row([[str(rank.rank)], *figures]))
    has_times = any(cell is not None for row in rows for cell in row.cells[3:])
    table = Table("Ranks", origin.of_figures([run], times=has_times), columns, rows)
    return [table.without_unknown_columns(), *_odd_ranks(run)]


def _odd_ranks(run: Run) -> list[Block]:
    def behaviour(rank: Rank) -> tuple[int, ...]:
        return rank.steps, rank.syncs, *(site.ranks.get(rank.rank, 0) for site in run.sites)

    behaviours = {rank.rank: behaviour(rank) for rank in run.ranks}
    [(usual, _)] = Counter(reversed(behaviours.values())).most_common(1)  # in a tie, rank 0 is the odd one
    odd = [str(rank) for rank, found in behaviours.items() if found != usual]
    if not odd:
        return []
    who = f"rank {odd[0]} does" if len(odd) == 1 else f"ranks {listed(odd)} do"
    return [Paragraph([Strong("Ranks differ", "warning"), f": {who} not sync as the rest do."])]


def _site_groups(run: Run, step: str) -> dict[str, list[Site]]:
    ranked = by_cost(run)
    if run.source == "trace" or not run.steps or not all(site.phases for site in ranked):
        return {"Sites, by time saved" if any(site.saving for site in ranked) else "Sites": ranked}
    rest = [site for site in ranked if not site.per_step]
    return {
        f"Sites in every {step}": [site for site in ranked if site.per_step],
        "Periodic sites": [site for site in rest if "periodic" in site.phases],
        f"Sites in set-up, the first {step} or teardown": [s for s in rest if "periodic" not in s.phases],
    }


def _site_table(title: str, run: Run, group: Sequence[Site], step: str) -> Table:
    columns = [
        Column("site"),
        Column(f"per {step}", number, adds_up=True),
        Column("syncs in all", number, adds_up=True),
        Column("blocked in all", duration, adds_up=True),
        Column(
            f"saved per {step}" if run.steps else "saved", duration
        ),  # savings overlap, so they have no sum
    ]
    is_steady = any(per_step(run, [site]) for site in group)
    rows = []
    for site in group:
        saved_us = site.saving.per_step_us if site.saving else None
        cells: list[Cell] = [
            per_step(run, [site]) if is_steady else None,
            site.count,
            site.blocked_us,
            saved_us,
        ]
        when: Line = sites.rhythm([site], step) if run.steps and run.source != "trace" else []
        rows.append(
            sites.site_row(
                [site], cells, [when, sites.rank_split(run, site), *sites.saving_caveats(site.saving)]
            )
        )
    has_times, has_savings = (any(row.cells[index] is not None for row in rows) for index in (3, 4))
    where_from = origin.of_figures([run], times=has_times, savings=has_savings)
    return Table(title, where_from, columns, rows).without_unknown_columns()
