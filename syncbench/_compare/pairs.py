"""Timing two programs against each other on a GPU: `compare --pairs`."""

import statistics
from collections.abc import Callable

from syncbench._errors import UsageError
from syncbench._record.result import Run, Times
from syncbench._text.units import counted
from syncbench._timing.ratios import paired_ratio


def require_gpu(backend: str) -> None:
    if backend == "sim":
        raise UsageError("--pairs times the program on a GPU, so it needs the cuda backend")


def time_in_pairs(
    before: Run, after: Run, run_before: Callable[[], Run], run_after: Callable[[], Run], pairs: int
) -> None:
    """Run the sides in the order AB BA AB ..., so that drift favours neither, and give both their times.

    Each callable runs its side once more with only its steps timed. Counting would slow the side with
    more syncs, and so flatter a fix.
    """
    if reason := _reason_against(before, after):
        after.note_on_times(f"--pairs timed nothing: {reason}.")
        return
    times: tuple[list[float], list[float]] = [], []
    order = list(zip((before, after), (run_before, run_after), times, strict=True))
    for number in range(1, pairs + 1):
        for side, run_again, step_times in order:
            run = run_again()
            if run.partial or not (run.times and run.times.step_us):
                reason = run.failure or "no steady step was timed"
                side.note_on_times(f"--pairs stopped in pair {number}, so there is no verdict: {reason}.")
                if run.partial:
                    side.partial, side.failure = True, f"in a timed run, {reason}"
                return
            step_times.append(run.times.step_us)
        order.reverse()
    for side, _, step_times in order:
        side.times = Times(step_us=round(statistics.median(step_times), 3))
        side.note_on_times(
            f"With --pairs, the time per step is instead the median of {counted(pairs, 'more run')}, "
            "with counting and the profiler off." + " One pair gives no verdict." * (pairs == 1)
        )
    if after.times and pairs > 1:
        after.times.step_ratio = paired_ratio(*times)


def _reason_against(before: Run, after: Run) -> str | None:
    if before.source != "cuda":
        return "it needs a GPU, and the program found none"
    if before.step_basis != after.step_basis:
        return "a step is not the same thing on both sides"
    return None
