"""The ranks of one run, and where they differ."""

from collections import Counter

from syncbench._record.result import Rank, Run, Site, Times
from syncbench._render.blocks import Block, Column, Line, Paragraph, Row, Strong
from syncbench._render.view import columns
from syncbench._text.units import listed, number

_MOST_OPEN = 8


def blocks(run: Run, step: str) -> list[Block]:
    if len(run.ranks) < 2:
        return []
    headings = [
        Column("rank"),
        columns.count(f"{step}s"),
        columns.count("syncs", adds_up=True),
        columns.time("host blocked", adds_up=True),
        columns.time("GPU busy"),
        columns.time("GPU idle"),
        columns.time("wall time"),
    ]
    rows = [_row(rank) for rank in run.ranks]
    shown = columns.table("Ranks", [run], headings, rows, folded=len(rows) > _MOST_OPEN)
    if odd := [str(rank) for rank in odd_ranks(run)]:
        who = f"rank {odd[0]} does" if len(odd) == 1 else f"ranks {listed(odd)} do"
        shown.append(Paragraph([Strong("Ranks differ", "warning"), f": {who} not sync as the rest do."]))
    return shown


def _row(rank: Rank) -> Row:
    times = rank.times or Times()
    device = [times.gpu_busy_us, times.gpu_idle_us]
    return Row([[str(rank.rank)], rank.steps, rank.syncs, rank.blocked_us, *device, times.wall_us])


def odd_ranks(run: Run) -> list[int]:
    """Those whose steps or counts are not the commonest. In a tie, the lowest ranks are the odd ones."""
    counts = {
        rank.rank: (rank.steps, rank.syncs, *(site.ranks.get(rank.rank, 0) for site in run.sites))
        for rank in run.ranks
    }
    usual = [found for found, _ in Counter(reversed(counts.values())).most_common(1)]
    return [rank for rank, found in counts.items() if found not in usual]


def split(run: Run, site: Site) -> Line:
    """A site's count on each rank."""
    ranks_by_count: dict[int, list[str]] = {}
    for rank in run.ranks if site.ranks and len(run.ranks) > 1 else []:
        ranks_by_count.setdefault(site.ranks.get(rank.rank, 0), []).append(str(rank.rank))
    if len(ranks_by_count) < 2:
        return [f"{number(count)} on each rank" for count in ranks_by_count]
    groups = [f"{number(n)} on rank{'s' * (len(r) > 1)} {listed(r)}" for n, r in ranks_by_count.items()]
    return [Strong("ranks differ", "warning"), f": {listed(groups)}"]
