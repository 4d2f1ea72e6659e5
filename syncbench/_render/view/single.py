"""One program or one set of traces."""

from collections import Counter
from collections.abc import Sequence

from syncbench._diff.diff import has_steps, per_step
from syncbench._record.result import PHASES, Phase, Run, Site, Times
from syncbench._render import origin
from syncbench._render.blocks import Block, Column, Paragraph, Row, Table
from syncbench._render.subjects import Subject, blocked_per_step_us, by_cost, saved_us
from syncbench._render.view import checks, columns, ranks, sites
from syncbench._text.units import counted, listed, number


def blocks(subject: Subject) -> list[Block]:
    [run] = subject.runs
    step = subject.step
    shown = [*_loop(run, step), *_phase_table(run, step), *_time_table(run, step), *ranks.blocks(run, step)]
    for title, group in _site_groups(run, step).items():
        shown += _site_table(title, run, group, step)
    return [*shown, *checks.check_table([run])]


def _loop(run: Run, step: str) -> list[Block]:
    parts = [counted(run.steps, step)] if has_steps(run) and not (run.loop and step == "update") else []
    if (loop := run.loop) and (loop.updates or loop.micro_batches):
        skipped = "" if loop.skipped_updates is None else f" ({number(loop.skipped_updates)} skipped)"
        parts += [counted(loop.micro_batches, "micro-batch"), counted(loop.updates, "update") + skipped]
    if not parts:
        return []
    text = f"It ran {listed(parts)}"
    if len(run.ranks) > 1:
        text += " on each rank" if len({rank.steps for rank in run.ranks}) == 1 else ", though ranks differ"
    return [Paragraph([text + "." + " A step is an outermost module call." * (run.step_basis == "module")])]


def _has_phases(run: Run) -> bool:
    """A trace is a window on a longer run, so its first step and what precedes it are nothing special."""
    is_split = all(sum(site.phases.values()) == site.count for site in run.sites)
    return bool(run.sites) and has_steps(run) and is_split and run.source != "trace"


def _phase_table(run: Run, step: str) -> list[Block]:
    if not _has_phases(run):
        return []
    counts = sum((Counter(site.phases) for site in run.sites), Counter[Phase]())
    remarks: dict[Phase, str] = {
        "steady": f"{number(run.syncs_per_step)} in a typical {step}",
        "periodic": sites.periodic_steps(run.sites, step),
    }
    rows = [Row([[sites.phase_name(name, step)], counts[name], [remarks.get(name, "")]]) for name in PHASES]
    headings = [Column("phase"), columns.count("syncs", adds_up=True), Column("")]
    return columns.table("Syncs by phase", [run], headings, rows)


def _time_table(run: Run, step: str) -> list[Block]:
    times, has_ranks = run.times or Times(), len(run.ranks) > 1
    of_lowest_rank = f"rank {run.ranks[0].rank}" if has_ranks else ""
    figures = [(f"time per {step}", times.step_us, of_lowest_rank)]
    if not (has_ranks and all(rank.times for rank in run.ranks)):  # otherwise the ranks' table has these
        figures += [
            ("wall time", times.wall_us, of_lowest_rank),
            ("GPU busy", times.gpu_busy_us, of_lowest_rank),
            ("GPU idle", times.gpu_idle_us, of_lowest_rank or "no kernel or copy was running"),
        ]
    figures.append(
        (
            "closing sync",
            times.closing_sync_us,
            "the profiler's own, so not a site" + f"; {of_lowest_rank}" * has_ranks,
        )
    )
    if run.sites:
        figures.append(("host blocked", run.blocked_us, "in all syncs" + " of all ranks" * has_ranks))
    rows = [Row([[name], us, [remark]]) for name, us, remark in figures if us is not None]
    if run.sites and run.saving:
        name, remark = "saved" + f" per {step}" * has_steps(run), "estimate, with every sync removed"
        rows.append(Row([[name], run.saving.per_step_us, [remark]], sites.saving_caveats(run.saving)))
    headings = [Column(""), columns.time("time"), Column("")]
    return [Table("Time", origin.of_times([run]), headings, rows)] if rows else []


def _site_groups(run: Run, step: str) -> dict[str, list[Site]]:
    ranked = by_cost(run)
    if not _has_phases(run):
        return {"Sites, by time saved" if any(site.saving for site in ranked) else "Sites": ranked}
    rest = [site for site in ranked if not site.per_step]
    return {
        f"Sites in every {step}": [site for site in ranked if site.per_step],
        "Periodic sites": [site for site in rest if "periodic" in site.phases],
        f"Sites in set-up, the first {step} or teardown": [s for s in rest if "periodic" not in s.phases],
    }


def _site_table(title: str, run: Run, group: Sequence[Site], step: str) -> list[Block]:
    is_trace = run.source == "trace"
    shows_per_step = not is_trace and any(per_step(run, [site]) for site in group)
    # Time saved is per step and rank, so the blocked time beside it must be too.
    shows_mean = any(site.saving for site in group) and max(run.steps, len(run.ranks)) > 1
    each = f" per {step}" if has_steps(run) else " per rank" * (len(run.ranks) > 1)
    headings = [
        Column("site"),
        columns.count(f"syncs per {step}", adds_up=True),
        columns.count("syncs in all", adds_up=True),
        columns.time("blocked in all", adds_up=True),
        columns.time(f"blocked{each}", adds_up=True),
        columns.saving(f"saved{each}"),
    ]
    rows = []
    for site in group:
        cells = [
            per_step(run, [site]) if shows_per_step else None,
            site.count,
            site.blocked_us if is_trace or not shows_mean else None,
            blocked_per_step_us(run, site.blocked_us) if shows_mean else None,
            saved_us(site.saving),
        ]
        details = [sites.rhythm(run, [site], step), ranks.split(run, site), *sites.site_caveats(run, site)]
        rows.append(sites.site_row([site], cells, details))
    return columns.table(title, [run], headings, rows)
