"""Programs with nested and successive loops: an added sync fails, and a change that adds none passes."""

import ast
import functools
import itertools
import random
import textwrap
from dataclasses import dataclass, field

import pytest

from tests.fix.bench import rewritten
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
TOTALS = [("0.0", "{} += loss.item()"), ("[]", "{}.append(loss.item())")]
"""What `fix` can put off: how it starts, and how it grows."""
HOSTILE = [
    "buffers",
    "parameters",
    "state_dict",
    "modules",
    "children",
    "param_groups",
    "named_buffers",
    "wait",
]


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


def eventful_lines(loop, numbers, added, depth=0):
    """Each loop also runs over a variable, keeps a total, and has a sync that the data decide on."""
    number = next(numbers)
    start, grow = TOTALS[number % 2]
    body = [
        WORK[loop.kind],
        grow.format(f"total{number}"),
        f"if torch.rand((), device='cuda') > 0.6: read(model.bias + {number})",
        *(line for each in loop.inner for line in eventful_lines(each, numbers, added, depth + 1)),
        *["model.weight.norm().item()"] * (loop is added),
    ]
    return [
        f"items{number} = range({loop.length})",
        f"total{number} = {start}",
        f"for step{depth} in items{number}:",
        *(f"    {line}" for line in body),
        f"print(total{number})",
    ]


def eventful_function(stages, added=None):
    numbers = itertools.count()
    lines = [line for stage in stages for line in eventful_lines(stage, numbers, added)]
    return "def f():\n" + textwrap.indent("\n".join(lines), "    ") + "\n"


def with_hostile_names(function):
    tree = ast.parse(PRELUDE + function + "f()")
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.Name | ast.arg)]
    bound = [getattr(n, "id", None) or n.arg for n in nodes if not isinstance(getattr(n, "ctx", 0), ast.Load)]
    # What the loops run over gets the names that once exempted a loop.
    names = sorted(set(bound), key=lambda name: (not name.startswith("items"), name))
    hostile = {name: HOSTILE[at % 8] + "_" * (at // 8) for at, name in enumerate(names)}
    for node in nodes:
        field = "id" if isinstance(node, ast.Name) else "arg"
        setattr(node, field, hostile.get(getattr(node, field), getattr(node, field)))
    return ast.unparse(tree)


def with_fixes(function):
    result = rewritten(function, tuple, header=PRELUDE)
    assert result.syncs[1] < result.syncs[0], result.reasons
    return result.code + "f()"


def with_other_data(function):
    return PRELUDE.replace("manual_seed(0)", "manual_seed(1)") + function + "f()"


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


@functools.cache
def eventful_run(seed):
    return profiled(PRELUDE + eventful_function(program(seed)[0]) + "f()")


@pytest.mark.parametrize("change", [with_hostile_names, with_fixes, with_other_data])
@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(seed, marks=pytest.mark.extended) for seed in range(2, 9))]
)
def test_names_fixes_and_data_pass_and_hide_no_added_sync(seed, change):
    stages = program(seed)[0]
    verdict = verdict_of(eventful_run(seed), profiled(change(eventful_function(stages))))
    assert (verdict.exit_code, verdict.having("new", "higher")) == (0, [])
    assert change is not with_other_data or verdict.having("data", "lower")
    added = random.Random(f"{seed} {change.__name__}").choice(every(stages))
    verdict = verdict_of(eventful_run(seed), profiled(change(eventful_function(stages, added))))
    assert [finding.identity.statement[-15:] for finding in verdict.having("new", "higher")] == [
        "t.norm().item()"
    ]
