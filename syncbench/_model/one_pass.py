"""A picture of one pass of a loop, as it runs once the loop is under way."""

from collections.abc import Sequence

from syncbench._events import Event
from syncbench._model.estimate import work_of
from syncbench._model.gpus import GpuProfile
from syncbench._model.replay import replay
from syncbench._model.simulated import SimulatedProgram, main_thread
from syncbench._model.timeline import label, timeline
from syncbench._record.result import Span, Timeline


def steady_timeline(events: Sequence[Event], gpu: GpuProfile, kernel_scale: float) -> Timeline:
    """From when the pass before is all done until this one is, so its length is the time of a pass.

    A host that runs ahead is by then in a later pass, whose waits show.
    """
    program = SimulatedProgram(gpu, main_thread(events))
    program.extend([*events] * 4)
    program.scale(kernels=kernel_scale)
    times = replay(program)
    start_us, end_us = (times.finish_us(index + 1) for index in program.step_ends[:2])

    def inside(begin_us: float, finish_us: float, name: str = "") -> list[Span]:
        span = Span(max(begin_us, start_us) - start_us, min(finish_us, end_us) - start_us, name)
        return [span] if span.end_us > span.start_us else []

    waits = [
        span
        for index, blocked_us in times.blocked_us.items()
        if (sync := program.calls[index].sync)
        for span in inside(times.host_end_us[index] - blocked_us, times.host_end_us[index], label(sync))
    ]
    work = (span for each in work_of(program, times, range(len(program.calls))) for span in inside(*each))
    return timeline(end_us - start_us, waits, ((span.start_us, span.end_us) for span in work), [])
