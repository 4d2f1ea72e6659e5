"""What the cuda backend adds to the host time of a training step, outside the profiled steps.

    tests/nullcuda/run python benchmarks/cuda_counting.py

Under nullcuda kernels take no time, so the host's share, and the overhead, is as large as it can be.
"""

import atexit
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from unittest import mock

import torch

import syncbench
from syncbench._capture import journal, process
from syncbench._options import RunOptions

TARGET = 1.05
ROUNDS, STEPS = 10, 20
UNTIMED_STEPS = 10
"""`profile` has stopped its profiler by then."""

Counting = Callable[[], AbstractContextManager[object]]


@contextmanager
def watching() -> Iterator[None]:
    with syncbench.backend("cuda"), syncbench.watch():
        yield


@contextmanager
def profiling() -> Iterator[None]:
    """All that `syncbench profile` puts into a process, but only for a while."""
    with tempfile.TemporaryDirectory() as folder:
        options = RunOptions(backend="cuda", measure="profile")
        settings = journal.Settings(folder=folder, working_directory=folder, options=options)
        with mock.patch.dict(os.environ, {journal.SETTINGS_VARIABLE: settings.encode()}):
            with mock.patch.object(atexit, "register") as at_exit:
                process.start()
            yield
            at_exit.call_args.args[0]()


def step_seconds(counting: Counting, syncs: int = 0, width: int = 32) -> float:
    """The median, in CPU time."""
    seconds = []
    with counting():
        layer = torch.nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0.0, batch_first=True)
        model = torch.nn.TransformerEncoder(layer, 2).cuda()
        optimizer = torch.optim.AdamW(model.parameters())
        tokens = torch.randn(8, 64, width, device="cuda")
        for _ in range(UNTIMED_STEPS + STEPS):
            began = time.process_time()
            optimizer.zero_grad()
            loss = model(tokens).square().mean()
            loss.backward()
            optimizer.step()
            for _ in range(syncs):
                loss.item()
            seconds.append(time.process_time() - began)
    return statistics.median(seconds[UNTIMED_STEPS:])


def main() -> int:
    torch.set_num_threads(1)
    torch.backends.cudnn.enabled = False  # nullcuda has no cuDNN
    step_seconds(profiling)
    worst = 0.0
    for name, counting in (("watch()", watching), ("profile", profiling)):
        ratios = []
        for _ in range(ROUNDS):
            order: list[Counting] = [nullcontext, counting, counting, nullcontext]
            first, second, third, fourth = map(step_seconds, order)
            ratios.append((second + third) / (first + fourth))
        low, median, high = statistics.quantiles(ratios)
        per_sync_us = (step_seconds(counting, syncs=200) - step_seconds(nullcontext, syncs=200)) / 200 * 1e6
        print(
            f"{name} / bare, no syncs: {median:.3f} (quartiles {low:.3f} to {high:.3f}; target {TARGET}); "
            f"each sync adds {per_sync_us:.0f} µs"
        )
        worst = max(worst, median)
    return int(worst > TARGET)


if __name__ == "__main__":
    sys.exit(main())
