"""Hold the simulator's counts for compiled code to those of real inductor on the stub runtime.

    tests/nullcuda/run python -m tests.exams.compiled_exam record GROUP [FIRST LAST] > counts.tsv
    python -m tests.exams.compiled_exam check [counts.tsv]

A probe is one function, compiled whole and called once to warm it up. The groups:

    patterns      the steps of the patterns that `selfcheck` ships
    statements    its statements, in an order shuffled once and for all
    programs      seeded random programs of 10 statements
    long          those of 40
"""

import argparse
import ast
import csv
import functools
import gc
import inspect
import random
import sys
import types
import warnings
from collections import Counter
from pathlib import Path

import torch

import syncbench
from syncbench._selfcheck import probes
from syncbench._sim.private.internals import RELEASE
from tests.sim.rules import random_programs

# From 2.15 on, assigning a number no longer waits, which changes many of the programs.
RECORDED = Path(__file__).with_name("compiled") / ("2.16.0.tsv" if RELEASE >= (2, 15) else "2.14.1.tsv")


def as_function(source, names):
    """The statements as a function of the tensors among `names`. It returns all that they compute."""
    body = ast.parse(source).body
    if isinstance(body[-1], ast.Expr):
        body[-1] = ast.parse(f"result = {ast.unparse(body[-1])}").body[0]
    mentions = [node for statement in body for node in ast.walk(statement) if isinstance(node, ast.Name)]
    parameters = sorted({node.id for node in mentions if isinstance(names.get(node.id), torch.Tensor)})
    function = ast.parse(f"def step({', '.join(parameters)}): pass")
    function.body[0].body = body
    scope = dict(names)
    exec(ast.unparse(function), scope)
    assigned = {node.id for node in mentions if isinstance(node.ctx, ast.Store)}
    results = sorted(assigned & {*scope["step"].__code__.co_varnames, *scope["step"].__code__.co_cellvars})
    exec(f"{ast.unparse(function)}\n    return [{', '.join(results)}]", scope)
    return torch.compile(scope["step"]), parameters


def pattern(probe):
    step = torch.compile(probe.prepare())
    return lambda: step


def statement(probe):
    names = inspect.getclosurevars(probe.prepare()).nonlocals["names"]
    step, parameters = as_function(probe.name, names)
    return lambda: functools.partial(step, *map(names.get, parameters))


def program(seed, length):
    """Without the lines that raise. Each call starts from new tensors."""
    lines = random_programs.program(seed, length)
    set_up, body = "\n".join(lines[:-length]), []

    def variables():
        names = {"torch": torch}
        exec(set_up, names)
        return names

    names = variables()
    for line in lines[-length:]:
        try:
            exec(line, names)
        except (RuntimeError, TypeError):
            continue
        body.append(line)
    step, parameters = as_function("\n".join([*body, "pass"]), variables())
    return lambda: functools.partial(step, *map(variables().get, parameters))


@functools.cache
def group(name):
    """For each probe's label, what sets it up. That in turn gives what makes a call ready."""
    if name == "patterns":
        return {probe.name: functools.partial(pattern, probe) for probe in probes.patterns()}
    if name == "statements":
        every = [probe for probe in probes.statements() if probe.group != "values"]
        every.sort(key=lambda probe: random.Random(probe.label).random())
        return {probe.label: functools.partial(statement, probe) for probe in every}
    length = {"programs": 10, "long": 40}[name]
    return {str(seed): functools.partial(program, seed, length) for seed in range(10_000)}


def syncs_of(set_up, count):
    torch.compiler.reset()
    torch.manual_seed(0)
    next_call = set_up()
    next_call()()
    return count(next_call())


def watched(step):
    with syncbench.watch() as recording:
        step()
    return len(recording.syncs)


def skip_building_kernels():
    """No kernel runs on the stub and none can wait, and building them would take most of the time."""
    from torch._inductor import config
    from torch._inductor.async_compile import AsyncCompile

    def nothing(*args, **kwargs):
        pass

    config.compile_threads, config.force_disable_caches, config.cpp.vec_isa_ok = 1, True, False
    AsyncCompile.triton = lambda *args, **kwargs: types.SimpleNamespace(run=nothing)
    AsyncCompile.cpp_pybinding = lambda *args: nothing
    torch._C._dynamo.guards._empty_strided_cpu = lambda *shape_and_type: torch.empty_strided(
        *shape_and_type[:2], dtype=shape_and_type[2], device="cpu"
    ).fill_(1)


def record(name, first, last):
    import waits

    def counted(step):
        with waits.counted() as seen:
            step()
        return seen["syncs"]

    skip_building_kernels()
    rows = csv.writer(sys.stdout, delimiter="\t", lineterminator="\n")
    sys.stdout = sys.stderr  # some probes print
    for label, set_up in list(group(name).items())[first:last]:
        # What the stub gives for a computed scalar: the first with which the probe runs. A mask with 2 true
        # entries is the ordinary case, since inductor has special code for sizes 1 and 0.
        for scalar in (2, 1, 0):
            waits.read_scalars_as(scalar)
            try:
                rows.writerow([name, label, syncs_of(set_up, counted)])
                break
            except Exception as error:
                print(f"{label}: {error!r:.100}")


def recorded(path=RECORDED):
    rows = csv.reader(path.read_text(encoding="utf-8").splitlines(), delimiter="\t")
    return [(name, label, int(syncs)) for name, label, syncs in rows]


def disagreements(rows):
    with syncbench.backend("sim"):
        for name, label, expected in rows:
            try:
                predicted = syncs_of(group(name)[label], watched)
            except Exception as error:
                predicted = f"{error!r:.200}"
            if predicted != expected:
                yield name, label, expected, predicted


def check(rows):
    totals, wrong = Counter(name for name, _, _ in rows), Counter()
    for name, label, expected, predicted in disagreements(rows):
        wrong[name] += 1
        print(f"{name} {label}: inductor {expected}, sim {predicted}", flush=True)
    for name, total in totals.items():
        print(f"{name}: {total - wrong[name]} of {total} agree")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    recording = commands.add_parser("record")
    recording.add_argument("group", choices=["patterns", "statements", "programs", "long"])
    recording.add_argument("first", type=int, nargs="?", default=0)
    recording.add_argument("last", type=int, nargs="?", default=100)
    commands.add_parser("check").add_argument("counts", type=Path, nargs="?", default=RECORDED)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    gc.set_threshold(200_000)  # or collecting takes a third of the time
    if options.command == "record":
        record(options.group, options.first, options.last)
    else:
        check(recorded(options.counts))
