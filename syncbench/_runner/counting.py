"""The counting pass: one variant is set up, warmed up, and watched for its counted steps."""

import threading
from collections.abc import Callable
from typing import Literal, TypeVar

import torch

from syncbench._capture.backends import Backend
from syncbench._events import Event, Note, RaceEvent, StepBegin, StepEnd
from syncbench._record.fold import Fold
from syncbench._runner.definition import CaseStep, Definition
from syncbench._runner.same_outputs import Outputs
from syncbench._runner.snapshots import snapshot
from syncbench._session.session import thread_rules
from syncbench._session.window import Window

_Value = TypeVar("_Value")


class CountingPass:
    """One run of one variant, in which its syncs are counted and its outputs kept. It is used once.

    Its attributes hold what was seen so far, also after `run` has raised.
    """

    def __init__(self, backend: Backend, *, for_model: bool) -> None:
        self.fold = Fold(warmed_up=True)
        self.window = Window(most_steps=10, most_events=20_000)
        """Every event of the first counted steps, if they are to be modelled."""
        self.outputs: Outputs = {}
        self.used_device = False
        self._backend = backend
        self._for_model = for_model
        self._stage: Literal["uncounted", "counted", "modelled"] = "uncounted"

    def run(self, definition: Definition, variant: str) -> None:
        session = self._backend.session
        try:
            with session.listening(self._hear):
                step = self._watching_device(lambda: definition.make_step(variant))
                for number in range(1, definition.warmup + 1):
                    self._keep(f"warm-up step {number}", self._watching_device(step))
                for number in range(1, definition.steps + 1):
                    self._keep(f"step {number}", self._counted(step, definition.queued_ms))
        finally:
            session.wants_launches = False
        self._keep("state", _state_of(step))
        self.outputs = snapshot(self.outputs, keep=torch.Tensor.cpu)

    def _counted(self, step: CaseStep, queued_ms: float | None) -> object:
        is_modelled = self._for_model and not self.window.is_full
        self._backend.session.wants_launches = is_modelled
        self._stage = "modelled" if is_modelled else "counted"
        try:
            if queued_ms:
                self._backend.queue_work(queued_ms)
            self._record(StepBegin(basis="marked", thread=threading.get_ident()))
            output = self._watching_device(step)
            self._record(StepEnd(basis="marked", thread=threading.get_ident()))
        finally:
            self._stage = "uncounted"
        return output

    def _hear(self, event: Event) -> None:
        if isinstance(event, StepBegin | StepEnd):
            return  # a case's step is one call, whatever it marks inside
        if self._stage != "uncounted" or isinstance(event, Note | RaceEvent):
            self._record(event)

    def _record(self, event: Event) -> None:
        self.fold.add(event)
        if self._stage == "modelled":
            self.window.add(event)

    def _watching_device(self, call: Callable[[], _Value]) -> _Value:
        if self.used_device:
            return call()
        uses = self._backend.device_uses()
        try:
            return call()
        finally:
            self.used_device = self._backend.device_uses() != uses

    def _keep(self, name: str, output: object) -> None:
        if output is None:
            return
        with thread_rules(unobserved=True):
            if self._backend.name == "cuda":
                torch.cuda.synchronize()  # another stream may still be writing the output
            # The copy stays on the device: a download would wait, and so hide a race between two steps.
            self.outputs[name] = snapshot(output)


def _state_of(step: CaseStep) -> object:
    state = getattr(step, "state", None)
    return state() if callable(state) and not isinstance(state, torch.nn.Module) else state
