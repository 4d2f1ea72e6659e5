"""Timing variants against each other, so that neither drift nor queued work favours one."""

import gc
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from syncbench._record.result import Times
from syncbench._timing.ratios import paired_ratio

Action = Callable[[], object]

PAIRS = 20
"""Fixed beforehand: stopping once the answer looks good would make the interval too narrow."""
CALLS_PER_BLOCK = 10
"""Removing a sync lets the host run ahead into the next step, which a block of one call would hide."""


class _Block(NamedTuple):
    call_us: float
    step_us: float


def time_variants(
    steps: Sequence[Action],
    *,
    fence: Action,
    before_call: Action = lambda: None,
    clock: Callable[[], float] = time.perf_counter,
    pairs: int = PAIRS,
    calls_per_block: int = CALLS_PER_BLOCK,
) -> list[Times]:
    """Time each variant's step, in the order AB BA AB ..., and compare each with the first.

    `fence` waits for all device work. `before_call` queues work ahead of each call: its time is part of
    the step, and not of the call. `clock` gives seconds. Call this with no backend or profiler on.
    """

    def time_block(step: Action) -> _Block:
        in_calls = 0.0
        with _no_garbage_collection():
            fence()
            start = clock()
            for _ in range(calls_per_block):
                before_call()
                call_start = clock()
                step()
                in_calls += clock() - call_start
            fence()
            whole = clock() - start
        return _Block(in_calls * 1e6 / calls_per_block, whole * 1e6 / calls_per_block)

    for step in steps:
        time_block(step)  # the first calls load kernels and grow the allocator's pools
    blocks: list[list[_Block]] = [[] for _ in steps]
    order = list(zip(steps, blocks, strict=True))
    for _ in range(pairs):
        for step, timed in order:
            timed.append(time_block(step))
        order.reverse()
    return [_times(timed, blocks[0] if index else None) for index, timed in enumerate(blocks)]


def _times(blocks: list[_Block], reference: list[_Block] | None) -> Times:
    calls, steps = zip(*blocks, strict=True)
    times = Times(call_us=statistics.median(calls), step_us=statistics.median(steps))
    if reference:
        times.call_ratio = paired_ratio([block.call_us for block in reference], calls)
        times.step_ratio = paired_ratio([block.step_us for block in reference], steps)
    return times


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A collection would charge one variant for the garbage of all."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
