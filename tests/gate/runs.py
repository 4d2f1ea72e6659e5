"""Runs for the gate, made by the real fold from a short script of what fired when."""

import zlib

import msgspec

from syncbench._events import Location, StepBegin, StepEnd, Sync, Wait
from syncbench._gate import baseline as baselines
from syncbench._gate import migration
from syncbench._gate.budgets import gated_part, ranks_of, statements, step_of, updated, versions_of
from syncbench._gate.verdict import judge
from syncbench._record.fold import Fold
from syncbench._record.rates import count_in
from syncbench._record.result import Environment, Loop


def sync(statement, file="train.py", line=None, function="train", *, caller=None, allowed=None, path=None):
    line = line or zlib.crc32(statement.encode()) % 10_000 + 1  # a line holds one statement
    return Sync("read", "item", Location(file, line, function, statement, path), caller, allowed=allowed)


def run_of(step, steps=12, *, setup=(), teardown=(), ranks=1, basis="update", libraries=None, **fields):
    """`step` lists the syncs of each step, or gives them for a step's number, counted from 1."""
    fold = Fold()
    for rank in range(ranks):
        events = [Wait(sync=each) for each in setup]
        for number in range(1, steps + 1):
            waits = [Wait(sync=each) for each in (step(number) if callable(step) else step)]
            events += [StepBegin(basis=basis), *waits, StepEnd(basis=basis)]
        for event in (*events, *(Wait(sync=each) for each in teardown)):
            event.rank = rank
            fold.add(event)
    environment = Environment(torch="2.13.0+cpu", python="3.11.7", libraries=libraries or {})
    run = fold.run(name="train", variant="default", source="sim")
    return msgspec.structs.replace(run, environment=environment, training=Loop(updates=steps), **fields)


def every(period, *syncs, besides=()):
    return lambda number: [*besides, *(syncs if number % period == 0 else ())]


def baseline_of(run, **settings):
    return updated(msgspec.structs.replace(baselines.empty(), **settings), {"program": run})


def in_format_1(run, all_phases=False, ignore=()):
    """The baseline that the first release wrote of a run, as it is loaded."""
    settings = msgspec.structs.replace(baselines.empty(), ignore=list(ignore))
    sites = []
    for statement, own in statements(gated_part(run, settings)):
        site = {"per_step": 0, "periodic": False, "once": 0}
        if run.steps > 1:
            site |= {
                "per_step": sum(each.per_step for each in own),
                "periodic": count_in(own, "periodic") > 0,
            }
            ends = 0 if site["periodic"] else count_in(own, "first", "teardown")
            site["once"] = (count_in(own, "setup") + ends) * all_phases
        else:
            exempt = count_in(own, "setup") if run.steps and not all_phases else 0
            site["once"] = sum(each.count for each in own) - exempt
        sites += [statement.identity._asdict() | site] * any(site.values())
    recorded = {"step": step_of(run), "ranks": ranks_of(run), "sites": sites}
    old = migration.Baseline(syncbench_baseline=1, all_phases=all_phases, ignore=list(ignore), runs={})
    old.libraries, old.runs = (
        versions_of(run),
        msgspec.convert({"program": recorded}, dict[str, migration._Run]),
    )
    return migration.migrated(old)


def verdict_of(before, after, **settings):
    return judge(baseline_of(before, **settings), {"program": after})
