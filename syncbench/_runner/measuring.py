"""The passes that need a real GPU and none of our hooks: one under the profiler, and fair timing."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

from syncbench._capture.api import device_work
from syncbench._cuda.tracing import named_range, traced
from syncbench._events import Sync
from syncbench._files import replace_file
from syncbench._record.result import Run, SweepPoint, Times
from syncbench._runner.definition import Step, fresh
from syncbench._runner.failures import describe
from syncbench._runner.files import CaseFile
from syncbench._timing.abba import PAIRS, time_variants
from syncbench._traces.join import add_measurements

_CALLS_PER_BLOCK = 5
_SWEEP_MS = (0, 30, 100, 330)
# A sweep shows a slope, not a verdict, and its calls are long.
_SWEEP_PAIRS, _SWEEP_CALLS_PER_BLOCK = 6, 2


def add_profile(file: CaseFile, run: Run, syncs_by_step: Sequence[Sequence[Sync]], out: Path | None) -> None:
    """Give the run its timeline and its sites their blocked times. With `out`, keep the trace there."""
    with tempfile.TemporaryDirectory(prefix="syncbench-") as folder:
        trace = Path(folder, re.sub(r"[^\w.-]", "_", f"{run.name}.{run.variant}.trace.json"))
        with _noting_failure([run], "The profiler pass"):
            _record_trace(file, run, trace)
            add_measurements(run, trace, syncs_by_step)
        if out and trace.exists():
            replace_file(out / trace.name, trace.read_bytes())


def _record_trace(file: CaseFile, run: Run, trace: Path) -> None:
    with fresh(file) as definition:
        step = definition.make_step(run.variant)
        for _ in range(definition.warmup):
            step()
        torch.cuda.synchronize()
        with traced(trace), named_range(run.name), named_range(run.variant):
            for number in range(1, definition.steps + 1):
                device_work(definition.queued_ms or 0)
                with named_range(f"step {number}"):
                    step()


def add_times(file: CaseFile, runs: Sequence[Run], *, with_sweep: bool) -> None:
    """Time the runs' variants against the first of them."""
    with _noting_failure(runs, "Timing, which calls each step over a hundred times,"), ExitStack() as loaded:
        steps = []
        for run in runs:
            definition = loaded.enter_context(fresh(file))
            steps.append(definition.make_step(run.variant))
        queued_ms = definition.queued_ms
        for run, times in zip(runs, _timed(steps, queued_ms or 0, PAIRS, _CALLS_PER_BLOCK), strict=True):
            run.times = times
        for ms in _SWEEP_MS if with_sweep and queued_ms is not None else ():
            for run, times in zip(runs, _timed(steps, ms, _SWEEP_PAIRS, _SWEEP_CALLS_PER_BLOCK), strict=True):
                assert times.call_us is not None
                assert times.step_us is not None
                run.sweep.append(
                    SweepPoint(queued_us=ms * 1000, call_us=times.call_us, step_us=times.step_us)
                )


def _timed(steps: Sequence[Step], queued_ms: float, pairs: int, calls_per_block: int) -> list[Times]:
    return time_variants(
        steps,
        fence=torch.cuda.synchronize,
        before_call=lambda: device_work(queued_ms),
        pairs=pairs,
        calls_per_block=calls_per_block,
    )


@contextmanager
def _noting_failure(runs: Sequence[Run], what: str) -> Iterator[None]:
    """The counts and the checks stand without these passes, so a failure here only leaves times absent."""
    try:
        yield
    except (Exception, SystemExit) as error:
        for run in runs:
            run.notes.append(f"{what} stopped at {describe(error)}")
