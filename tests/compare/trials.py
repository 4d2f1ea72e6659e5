"""Programs run in this process, on the CPU, as if they were the sides of a comparison."""

import itertools
import tempfile
from contextlib import chdir
from pathlib import Path

import torch

from syncbench._capture.tensors.recorder import TensorRecorder
from syncbench._hooks.patches import patched
from syncbench._record.result import Loop, Run
from syncbench._same_results.checkpoints import read_checkpoints
from syncbench._same_results.gaps import read_kept
from syncbench._same_results.judge import Judge
from syncbench._same_results.trial import Trial


def trial(program, source="sim", **arguments):
    """`program` is a function, so its models are gone by the end, as those of a `main()` are."""
    backward, count = torch.autograd.backward, itertools.count()

    def counted_backward(*args, **kwargs):
        next(count)
        keeper.before_training()
        backward(*args, **kwargs)

    with tempfile.TemporaryDirectory() as values, tempfile.TemporaryDirectory() as cwd, chdir(cwd):
        keeper = TensorRecorder(Path(values), is_timed=False)
        with keeper.installed(), patched(torch.autograd, "backward", counted_backward):
            torch.manual_seed(0)
            program(**arguments)
            keeper.finish(rank=None, used_device=True)
        live = read_kept(Path(values))
        saved = read_checkpoints({str(path): path for path in Path().rglob("*.*")}, live)
    updates = next(count)
    run = Run(name="program", variant="side", source=source, steps=updates, sites=[], checks=[])
    run.training = Loop(updates=updates) if updates else None
    return Trial(run, live=live, saved=saved)


def verdicts(program, before=None, *, source="sim", tolerance=None, **change):
    """The checks, by name, of a program with its arguments changed."""
    before = before or {}
    judge = Judge(trial(program, source, **before), lambda: trial(program, source, **before), tolerance)
    return {check.name: check for check in judge.checks(trial(program, source, **before | change))}
