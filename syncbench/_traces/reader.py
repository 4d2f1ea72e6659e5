"""From saved traces to runs."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from syncbench._model.activity import Activity
from syncbench._model.traced import add_what_if
from syncbench._record.merge import as_rank, merge_ranks
from syncbench._record.result import Run
from syncbench._traces.analysis import analyse
from syncbench._traces.frames import publishable
from syncbench._traces.progress import progress_bar
from syncbench._traces.rank_run import rank_run
from syncbench._traces.sources import TRACE_SUFFIXES, Source, find_source
from syncbench._traces.window import MOST_CALLS, window

_FEWEST_CALLS_PER_RANK = 10_000


def read_run(
    path: Path, *, name: str | None = None, variant: str = "trace", max_bytes: int | None = None
) -> Run:
    """A trace file, or a folder that holds one run's ranks."""
    return _read(find_source(path, max_bytes), name or _run_name(path), variant)


def read_runs(paths: Sequence[Path], *, max_bytes: int | None = None) -> list[Run]:
    """One run for each path. Their names differ, since runs that share one are variants of one thing."""
    sources = [find_source(path, max_bytes) for path in paths]
    names = [_run_name(path) for path in paths]
    repeats = Counter(names)
    names = [f"{name} ({number})" if repeats[name] > 1 else name for number, name in enumerate(names, 1)]
    return [_read(source, name, "trace") for source, name in zip(sources, names, strict=True)]


def read_activities(path: Path) -> list[Activity]:
    """What the queue model would get, for each rank."""
    by_rank = {rank: window(analyse(trace)) for rank, trace in find_source(path).traces()}
    return [by_rank[rank] for rank in sorted(by_rank)]


def _read(source: Source, name: str, variant: str) -> Run:
    runs: dict[int, Run] = {}
    activities: dict[int, Activity] = {}
    most_calls = max(MOST_CALLS // len(source.files), _FEWEST_CALLS_PER_RANK)
    with progress_bar(source.size) as progress:
        for rank, trace in source.traces(progress):
            analysis = analyse(trace)
            runs[rank] = as_rank(rank_run(analysis, name=name, variant=variant), rank)
            activities[rank] = window(analysis, most_calls)
        run = merge_ranks(list(runs.values()))
        for site in run.sites:
            site.blocked_us = site.blocked_us and round(site.blocked_us, 3)
        if source.ignored:
            run.notes.append(f"Files in the folder that are no traces were left out: {source.ignored}.")
        add_what_if(run, [activities[rank] for rank in sorted(activities)])
    return run


def _run_name(path: Path) -> str:
    absolute = Path(os.path.abspath(path))
    is_home = absolute == Path(os.path.expanduser("~"))
    return "~" if is_home else publishable(TRACE_SUFFIXES.sub("", absolute.name)) or "trace"
