"""The simulator's events as a program, with lengths estimated for one GPU."""

from collections import Counter
from collections.abc import Iterable, Sequence

from syncbench._events import Event, EventRecord, Launch, StepBegin, StepEnd, StreamWait, Wait
from syncbench._model.gpus import GpuProfile
from syncbench._model.program import ORIGIN, Call, Frontier, Program, Work
from syncbench._model.timeline import label


class SimulatedProgram(Program[int]):
    """Knows nothing of the host's time between operators, so it charges each operator the same."""

    def __init__(self, gpu: GpuProfile, main_thread: int) -> None:
        super().__init__(gpu.latencies)
        self.step_begins: list[int] = []
        """For each step, the call that marks its begin, or else the end of the step before it."""
        self.step_ends: list[int] = []
        self._gpu, self._main_thread = gpu, main_thread
        self._last_calls: dict[int, int] = {}
        self._recorded: dict[int | None, Frontier] = {}
        self._step_begin = ORIGIN

    def extend(self, events: Iterable[Event], *, drain_after_steps: bool = False) -> None:
        for event in events:
            match event:
                case Launch():
                    self._call(event.thread, self._gpu.operator_us)
                    self.enqueue(Work(device_us=self._gpu.device_us(event)), event.stream)
                case Wait():
                    self._wait(event)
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

    def _wait(self, wait: Wait) -> None:
        # Every other kind of sync is there to get a copy done, if only of one number.
        copies = wait.sync.kind != "explicit"
        call = self.calls[self._call(wait.thread, self._gpu.operator_us if copies else 0)]
        if copies:
            self.enqueue(Work(device_us=self._gpu.copy_us(wait.nbytes)), wait.stream)
        call.sync, call.label, call.sync_us = wait.sync, label(wait.sync), self.latencies.sync_us
        if wait.scope == "event":
            call.waits_for = self._recorded.get(wait.event, ())
        else:
            call.waits_for = self.frontier(self.streams if wait.scope == "device" else [wait.stream])

    def _call(self, thread: int, host_us: float = 0) -> int:
        """Other threads keep pace with the main one, which does not wait for them."""
        follows = self._last_calls.get(self._main_thread, ORIGIN)
        call = Call(follows=follows, previous=self._last_calls.get(thread, ORIGIN), host_us=host_us)
        index = self._last_calls[thread] = self.add(call)
        return index


def main_thread(events: Sequence[Event]) -> int:
    """The thread that does the most on the device."""
    threads = Counter(event.thread for event in events if isinstance(event, Launch | Wait))
    return max(threads, key=threads.__getitem__, default=0)
