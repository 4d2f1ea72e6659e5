"""Which updates a fused optimizer skipped. It is read when the program ends, so the loop gains no sync."""

import torch

from syncbench._session.session import thread_rules

_LOOSE_FLAGS = 256


class SkipFlags:
    """The overflow flags of fused optimizer steps, which only the device has seen."""

    def __init__(self) -> None:
        self._loose: list[tuple[int, torch.Tensor]] = []
        self._packed: list[tuple[list[int], torch.Tensor]] = []

    def add(self, step: int, flag: torch.Tensor) -> None:
        if len(self._loose) >= _LOOSE_FLAGS or (self._loose and self._loose[0][1].device != flag.device):
            self._pack()
        self._loose.append((step, flag))

    def skipped_steps(self) -> list[int]:
        self._pack()
        with thread_rules(unobserved=True):
            pairs = (zip(steps, flags.tolist(), strict=True) for steps, flags in self._packed)
            return [step for pair in pairs for step, flag in pair if flag]

    def _pack(self) -> None:
        if self._loose:
            with thread_rules(unobserved=True):
                flags = torch.stack([flag.reshape(()) for _, flag in self._loose])
            self._packed.append(([step for step, _ in self._loose], flags))
            self._loose = []
