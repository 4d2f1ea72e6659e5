"""Making one run of several: the ranks of a job, or the processes of one rank."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from msgspec.structs import replace

from syncbench._events import STEP_BASES, SiteKey
from syncbench._record.paths import commonest
from syncbench._record.rates import by_loop, merged_loops
from syncbench._record.result import PHASES, CallPath, Race, Rank, Run, Site, total_blocked_us
from syncbench._record.steps import LISTED_STEPS, LISTED_TRACE_STEPS

_Key = TypeVar("_Key")


def in_report_order(sites: Iterable[Site]) -> list[Site]:
    return sorted(sites, key=lambda s: (-s.per_step, -s.count, s.file or "", s.line or 0, repr(s.key)))


def as_rank(run: Run, rank: int) -> Run:
    """A run of one rank, saying which."""
    blocked_us = run.blocked_us if run.sites else None
    summary = Rank(rank=rank, steps=run.steps, syncs=run.syncs, blocked_us=blocked_us, times=run.times)
    return _with_ranks(run, [summary], lambda site: {rank: site.count})


def _with_ranks(run: Run, ranks: list[Rank], split: Callable[[Site], dict[int, int]]) -> Run:
    sites, stalls = ([replace(site, ranks=split(site)) for site in each] for each in (run.sites, run.stalls))
    return replace(run, ranks=ranks, sites=sites, stalls=stalls)


def merge_ranks(runs: list[Run]) -> Run:
    """Join runs that hold different ranks. The loop, times and timeline are the lowest rank's."""
    runs = sorted((run if run.ranks else as_rank(run, 0) for run in runs), key=lambda run: run.ranks[0].rank)
    merged = _merge(runs, per_step=sum)
    merged.steps = max(run.steps for run in runs)
    merged.ranks = sorted((rank for run in runs for rank in run.ranks), key=lambda rank: rank.rank)
    if [rank.rank for rank in merged.ranks] == [0]:
        return _with_ranks(merged, [], lambda site: {})
    return merged


def merge_processes(runs: list[Run]) -> Run:
    """Join the processes of one rank: a script and its workers, or scripts that run one after another."""
    bases = [*STEP_BASES, None]
    runs = sorted(runs, key=lambda run: (bases.index(run.step_basis), -run.steps))
    merged = _merge(runs, per_step=max)
    merged.steps = sum(run.steps for run in runs if run.step_basis == merged.step_basis)
    return merged


def _merge(runs: list[Run], per_step: Callable[[Iterable[int]], int]) -> Run:
    return replace(
        runs[0],
        sites=_merge_alike((site for run in runs for site in run.sites), per_step),
        stalls=_merge_alike((stall for run in runs for stall in run.stalls), per_step),
        loops=merged_loops(loop for run in runs for loop in run.loops),
        parameter_count=max(run.parameter_count for run in runs),
        guarded_code=sorted({code for run in runs for code in run.guarded_code}),
        optimizers={name: fuses for run in runs for name, fuses in run.optimizers.items()},
        checks=[check for run in runs for check in run.checks],
        step_basis=next((run.step_basis for run in runs if run.step_basis), None),
        races=add_up_races(race for run in runs for race in run.races),
        notes=list(dict.fromkeys(note for run in runs for note in run.notes)),
        notes_on_times=list(dict.fromkeys(note for run in runs for note in run.notes_on_times)),
        used_device=any(run.used_device for run in runs),
        undercounts=any(run.undercounts for run in runs),
        partial=any(run.partial for run in runs),
        failure=next((run.failure for run in runs if run.failure), None),
    )


def add_up_races(races: Iterable[Race]) -> list[Race]:
    totals: dict[object, Race] = {}
    for race in races:
        known = totals.get(race.key)
        totals[race.key] = Race.of(race, race.count + known.count) if known else race
    return list(totals.values())


def _merge_alike(sites: Iterable[Site], per_step: Callable[[Iterable[int]], int]) -> list[Site]:
    alike: defaultdict[SiteKey, list[Site]] = defaultdict(list)
    for site in sites:
        alike[site.key].append(site)
    return in_report_order(_merge_sites(each, per_step) for each in alike.values())


def _merge_sites(sites: list[Site], per_step: Callable[[Iterable[int]], int]) -> Site:
    phases = _add_up(site.phases for site in sites)
    stack, paths = commonest(
        (tuple(path.stack), path.count)
        for site in sites
        for path in site.paths or [CallPath(stack=site.stack, count=site.count)]
    )
    return replace(
        sites[0],
        stack=stack,
        paths=paths,
        paces=list(by_loop(pace for site in sites for pace in site.paces).values()),
        repeats=sum(site.repeats for site in sites),
        reads=" ".join(sorted({value for site in sites for value in site.reads.split()})),
        gathers={loop: values for site in sites for loop, values in site.gathers.items()},
        branches=[branch for site in sites for branch in site.branches],
        count=sum(site.count for site in sites),
        blocked_us=total_blocked_us(sites),
        nbytes=max(filter(None, (site.nbytes for site in sites)), default=None),
        per_step=per_step(site.per_step for site in sites),
        reads_invented=any(site.reads_invented for site in sites),
        phases={phase: phases[phase] for phase in PHASES if phase in phases},
        periodic_steps=sorted({step for site in sites for step in site.periodic_steps})[:LISTED_STEPS],
        ranks=dict(sorted(_add_up(site.ranks for site in sites).items())),
        by_step=dict(sorted(_add_up(site.by_step for site in sites).items())[:LISTED_TRACE_STEPS]),
    )


def _add_up(counts: Iterable[dict[_Key, int]]) -> Counter[_Key]:
    return sum(map(Counter, counts), Counter())
