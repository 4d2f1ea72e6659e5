"""Runs for the gate, made by the real fold from a short script of what fired when."""

import zlib

import msgspec

from syncbench._events import Location, StepBegin, StepEnd, Sync, Wait
from syncbench._gate import baseline as baselines
from syncbench._gate.baseline import RunBaseline
from syncbench._gate.budgets import budget_of, gated_part, statements, updated
from syncbench._gate.verdict import judge
from syncbench._record.fold import Fold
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


def in_format_1(run, **settings):
    """The baseline that the first release wrote of a run."""
    baseline = baseline_of(run, **settings)
    budgets = (
        budget_of(run, msgspec.structs.replace(statement, kinds=[]), sites, all_phases=baseline.all_phases)
        for statement, sites in statements(gated_part(run, baseline))
    )
    recorded = baseline.runs["program"]
    recorded = RunBaseline(step=recorded.step, ranks=recorded.ranks, sites=list(filter(None, budgets)))
    return msgspec.structs.replace(baseline, syncbench_baseline=1, runs={"program": recorded})


def verdict_of(before, after, **settings):
    return judge(baseline_of(before, **settings), {"program": after})
