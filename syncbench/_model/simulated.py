"""The simulator's events as a program, with lengths estimated for one GPU."""

from collections import Counter
from collections.abc import Iterable, Sequence

from syncbench._events import (
    LARGEST_QUIET_UPLOAD,
    Event,
    EventRecord,
    Launch,
    Stall,
    StepBegin,
    StepEnd,
    StreamWait,
    Wait,
)
from syncbench._model.fusion import fused
from syncbench._model.gpus import GpuProfile
from syncbench._model.program import ORIGIN, Call, Frontier, Program, Work
from syncbench._model.timeline import label


class SimulatedProgram(Program[int]):
    """Each operator costs the host by its kind. The program's own work in between adds what was measured."""

    def __init__(self, gpu: GpuProfile, main_thread: int) -> None:
        super().__init__(gpu.latencies)
        self.step_begins: list[int] = []
        """For each step, the call that marks its begin, or else the end of the step before it."""
        self.step_ends: list[int] = []
        self.kernels: list[Work] = []
        """All work but copies between host and device."""
        self.kernel_scale = 1.0
        self._gpu, self._main_thread = gpu, main_thread
        self._last_calls: dict[int, int] = {}
        self._recorded: dict[int | None, Frontier] = {}
        self._step_begin = ORIGIN

    def extend(self, events: Iterable[Event], *, drain_after_steps: bool = False) -> None:
        for event in fused(events):
            match event:
                case Launch():
                    self._launch(event)
                case Wait():
                    self._wait(event)
                case Stall() if event.sync.kind == "explicit":  # an upload's is in its launch
                    call = self.calls[self._call(event.thread)]
                    call.label, call.waits_for = label(event.sync), self.frontier(self.streams)
                case EventRecord():
                    self._recorded[event.event] = self.frontier([event.stream])
                case StreamWait():
                    self.hold(event.stream, self._recorded.get(event.event, ()))
                case StepBegin():
                    self._step_begin = self._call(self._main_thread)
                case StepEnd():
                    self.step_begins.append(self._step_begin)
                    self._step_begin = self._call(self._main_thread)
                    self.step_ends.append(self._step_begin)
                    if drain_after_steps:
                        self.calls[self._call(self._main_thread)].waits_for = self.frontier(self.streams)

    def scale(self, *, kernels: float = 1, host: float = 1) -> None:
        """Multiply the times of all kernels, and of all that the host does."""
        self.kernel_scale *= kernels
        for work in self.kernels:
            work.device_us *= kernels
        for call in self.calls if host != 1 else ():
            call.host_us *= host
            call.gap_us *= host

    def _launch(self, launch: Launch) -> None:
        device_us = self._gpu.device_us(launch) / launch.kernels
        self._call(launch.thread, self._gpu.host_us(launch), launch.host_us)
        for number in range(launch.kernels):
            if number:
                self._call(launch.thread, 0 if launch.is_batched else self._gpu.launch_us)
            self.enqueue(work := Work(device_us=device_us), launch.stream)
            if not launch.crosses_bus:
                self.kernels.append(work)
            elif launch.is_pageable and launch.nbytes > LARGEST_QUIET_UPLOAD:  # it returns near its end
                work.holds_host_us = device_us * (1 - LARGEST_QUIET_UPLOAD / launch.nbytes)

    def _wait(self, wait: Wait) -> None:
        # Every other kind of sync is there to get a copy done, if only of one number.
        copies = wait.sync.kind != "explicit"
        call = self.calls[self._call(wait.thread, self._gpu.operator_us if copies else 0, wait.host_us)]
        if copies:
            copy_us = self._gpu.copy_us(wait.nbytes, is_pageable=not wait.is_pinned)
            self.enqueue(Work(device_us=copy_us), wait.stream)
        call.sync, call.label, call.sync_us = wait.sync, label(wait.sync), self.latencies.sync_us
        if wait.scope == "event":
            call.waits_for = self._recorded.get(wait.event, ())
        else:
            call.waits_for = self.frontier(self.streams if wait.scope == "device" else [wait.stream])

    def _call(self, thread: int, host_us: float = 0, own_us: float = 0) -> int:
        """Other threads keep pace with the main one, which does not wait for them. Their own time is idle."""
        follows = self._last_calls.get(self._main_thread, ORIGIN)
        call = Call(follows=follows, previous=self._last_calls.get(thread, ORIGIN), host_us=host_us)
        call.gap_us = own_us if thread == self._main_thread else 0
        index = self._last_calls[thread] = self.add(call)
        return index


def main_thread(events: Sequence[Event]) -> int:
    """The thread that does the most on the device."""
    threads = Counter(event.thread for event in events if isinstance(event, Launch | Wait))
    return max(threads, key=threads.__getitem__, default=0)
