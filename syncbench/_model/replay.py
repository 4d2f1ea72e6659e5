"""The engine: when each call of a program, and its work, would start and end."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

from syncbench._model.program import Program


@dataclass(frozen=True)
class Replay:
    """Times from 0. Lists are by call index; dicts hold only the calls that they apply to."""

    host_end_us: list[float]
    device_end_us: list[float]
    """0 for a call with no work."""
    blocked_us: dict[int, float]
    """How long each call that is part of a sync took."""
    stalled_us: dict[int, float]
    """How long a launch waited for room in the queue."""
    held_us: dict[int, float]
    """How long a call was held by its own work."""

    def finish_us(self, calls: int | None = None) -> float:
        """When both host and device are done with the first `calls` calls, or with all."""
        return max(max(self.host_end_us[:calls]), max(self.device_end_us[:calls]))


def replay(
    program: Program[Any], removed: Container[int] = (), *, instant_collectives: bool = False
) -> Replay:
    """Time a program as if the calls in `removed` did not wait. Their copies still run."""
    start_us, between_kernels_us = program.latencies.start_us, program.latencies.between_kernels_us
    host_end, device_end = [0.0] * len(program.calls), [0.0] * len(program.calls)
    blocked, stalled, held = {}, {}, {}

    # This loop is nearly all of a what-if's cost, and comparisons are much quicker than max().
    for index, call in enumerate(program.calls):
        start = host_end[call.follows] + call.gap_us
        if start < host_end[call.previous]:
            start = host_end[call.previous]
        now = start + call.host_us

        if work := call.work:
            if (stall := device_end[work.room_after] - start) > 0:
                stalled[index] = stall
                now += stall
            begin = now + start_us
            if begin < work.not_before_us:
                begin = work.not_before_us
            for earlier in work.after:
                if begin < (free := device_end[earlier] + between_kernels_us):
                    begin = free
            is_instant = instant_collectives and work.is_collective
            device_end[index] = begin if is_instant else begin + work.device_us
            if work.holds_host_us is not None:
                held[index] = begin + work.holds_host_us - now
                now += held[index]

        if call.waits_for is not None and index not in removed:
            for awaited in call.waits_for:
                if now < device_end[awaited]:
                    now = device_end[awaited]
            now += call.sync_us
            blocked[index] = now - start
        host_end[index] = now

    return Replay(host_end, device_end, blocked, stalled, held)
