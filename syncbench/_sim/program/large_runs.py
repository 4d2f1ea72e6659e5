"""Telling the user, before the wait, that a run with values is too large for a CPU."""

import sys

import torch

from syncbench._events import Event, Launch
from syncbench._sim.device.gpu import gpu
from syncbench._sim.private.patching import Patches

_MANY_PARAMETERS = 200_000_000
_MUCH_ARITHMETIC = 3e11
_MUCH_TRAFFIC = 3e10
"""In the first few steps. Each takes one core some ten seconds."""


class _SizeWatch:
    def __init__(self) -> None:
        self._parameters = self._flops = self._nbytes = 0
        self._has_told = False

    def parameter_registered(self, module: object, name: str, parameter: torch.Tensor | None) -> None:
        """Called before the parameter is initialised, which for a large model takes minutes."""
        if parameter is not None and not torch.nn.parameter.is_lazy(parameter) and not parameter.is_meta:
            self._parameters += parameter.numel()
            if self._parameters > _MANY_PARAMETERS:
                self._tell(f"This program builds over {_MANY_PARAMETERS // 10**6} million parameters")

    def launched(self, event: Event) -> None:
        if isinstance(event, Launch):
            self._flops += event.flops
            self._nbytes += event.nbytes
            if self._flops > _MUCH_ARITHMETIC or self._nbytes > _MUCH_TRAFFIC:
                self._tell("This program's tensors are large")

    def _tell(self, fact: str) -> None:
        if not self._has_told:
            self._has_told = True
            text = (
                f"{fact}, and the simulator computes them on the CPU. "
                "--shapes-only skips that, and finds the syncs in a fraction of the time and memory."
            )
            print(f"syncbench: {text}", file=sys.stderr, flush=True)
            gpu.session.note(text)


def install(patches: Patches) -> None:
    watch = _SizeWatch()
    patches.enter(
        torch.nn.modules.module.register_module_parameter_registration_hook(watch.parameter_registered)
    )
    patches.enter(gpu.session.listening(watch.launched))
