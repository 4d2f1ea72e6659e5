"""Programs with nested and successive loops: a sync added to any loop fails, and a refactoring passes."""

import ast
import functools
import random
from dataclasses import dataclass, field

import pytest

from tests.gate.programs import PRELUDE, profiled
from tests.gate.runs import verdict_of

WORK = {
    "epochs": "loss = model.bias.sum()",
    "training": "loss = update()",
    "evaluation": "loss = model(batch()).mean()",
    "sampling": "loss = batch().sum()",
    "parts": "loss = loss * 1",
}
INNER = {"epochs": ["training", "evaluation"], "training": ["parts", "evaluation"], "evaluation": ["parts"]}
SYNCS = ["read(loss)", "loss.item()", "print(f'loss {loss:.2f}')", "bool(loss > 0)", "torch.ones(1).cuda()"]
RENAMED = {
    "loss": "value",
    "read(": "as_number(",
    "x.item": "t.item",
    "as_number(x)": "as_number(t)",
    "step": "i",
}


@dataclass(eq=False)
class Loop:
    kind: str
    length: int
    has_own_length: bool
    is_in_function: bool
    syncs: list[tuple[str, int]]
    """Each with its period."""
    inner: list["Loop"] = field(default_factory=list)


def random_loop(chance, kind, outer=None):
    syncs = [(chance.choice(SYNCS), chance.choice([1, 1, 2, 3])) for _ in range(chance.randrange(3))]
    length = (
        chance.randint(2, 3) if kind in ("epochs", "parts") or outer == "training" else chance.randint(4, 6)
    )
    loop = Loop(kind, length, outer in (None, "epochs"), outer is None and chance.random() < 0.5, syncs)
    kinds = [each for each in INNER.get(kind, []) if chance.random() < 0.4 or each == "training"]
    loop.inner = [random_loop(chance, each, kind) for each in kinds]
    return loop


def every(loops):
    return [each for loop in loops for each in (loop, *every(loop.inner))]


def lines_of(loop, longer, added, depth=0):
    length = loop.length + longer.get(loop, 0)
    body = [
        WORK[loop.kind],
        *(line for each in loop.inner for line in lines_of(each, longer, added, depth + 1)),
    ]
    for sync, period in [*loop.syncs, *added.get(loop, [])]:
        body.append(sync if period == 1 else f"if step{depth} % {period} == 1: {sync}")
    return [f"for step{depth} in range({length}):", *(f"    {line}" for line in body)]


def source_of(stages, longer=None, added=None):
    lines = []
    for number, stage in enumerate(stages):
        own = lines_of(stage, longer or {}, added or {})
        if stage.is_in_function:
            own = [f"def stage{number}():", *(f"    {line}" for line in own), f"stage{number}()"]
        lines += own
    return PRELUDE + "\n".join(lines)


def refactored(source):
    source = ast.unparse(ast.parse(source)).replace("stage", "phase")
    renamed = functools.reduce(lambda text, pair: text.replace(*pair), RENAMED.items(), source)
    return renamed.replace("optimizer.i()", "optimizer.step()")


@functools.cache
def program(seed):
    chance = random.Random(seed)
    kinds = ["epochs", *chance.choices(["training", "evaluation", "sampling"], k=chance.randint(1, 2))]
    stages = [random_loop(chance, kind) for kind in chance.sample(kinds, len(kinds))]
    longer = {loop: chance.randint(0, loop.length + 1) for loop in every(stages) if loop.has_own_length}
    return stages, longer


@functools.cache
def first_run(seed):
    return profiled(source_of(program(seed)[0]))


SEEDS = range(5)


@pytest.mark.parametrize("seed", SEEDS)
def test_renaming_reformatting_and_running_longer_pass(seed):
    stages, longer = program(seed)
    after = profiled(refactored(source_of(stages, longer)), file="fit.py")
    verdict = verdict_of(first_run(seed), after)
    assert (verdict.exit_code, verdict.having("gone")) == (0, [])


@pytest.mark.parametrize(
    ("seed", "number"), [(seed, number) for seed in SEEDS for number in range(len(every(program(seed)[0])))]
)
def test_a_sync_added_to_any_loop_fails(seed, number):
    stages, longer = program(seed)
    chance, loop = random.Random(f"{seed} {number}"), every(stages)[number]
    # In a longer run, a rare sync may hide in the rounding of the others' rate.
    period, longer = chance.choice([(1, longer), (1, None), (2, None)])
    after = profiled(source_of(stages, longer, {loop: [(chance.choice(SYNCS), period)]}))
    assert verdict_of(first_run(seed), after).exit_code == 1
