"""What training left on the device. It is read when the program ends, so the loop gains no sync."""

import ctypes
import hashlib
import weakref
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim import Optimizer

from syncbench._capture.tensors.reading import plain
from syncbench._session.session import thread_rules


@dataclass
class _Held:
    optimizer: weakref.ref[Optimizer]
    groups: list[dict[str, Any]]


class Parameters:
    """The parameters that optimizers hold. Those of a discarded one are hashed and let go."""

    def __init__(self) -> None:
        self._held: dict[int, _Held] = {}
        self._digests: dict[int, bytes | None] = {}

    def hold(self, optimizer: Optimizer, number: int) -> None:
        if number not in self._held:
            self._let_go([other for other, held in self._held.items() if held.optimizer() is None])
        self._held[number] = _Held(weakref.ref(optimizer), optimizer.param_groups)

    def digest(self) -> str | None:
        """None without an optimizer, or if some parameter cannot be read."""
        self._let_go(list(self._held))
        digests = [digest for _, digest in sorted(self._digests.items()) if digest]
        if not digests or len(digests) < len(self._digests):
            return None
        return hashlib.sha256(b"".join(digests)).hexdigest()

    def _let_go(self, numbers: list[int]) -> None:
        for number in numbers:
            groups = self._held.pop(number).groups
            with thread_rules(unobserved=True):
                self._digests[number] = _digest([tensor for group in groups for tensor in group["params"]])


def _digest(parameters: list[torch.Tensor]) -> bytes | None:
    digest = hashlib.sha256()
    for parameter in parameters:
        if (tensor := plain(parameter)) is None:
            return None
        tensor = torch.view_as_complex(tensor) if parameter.is_complex() else tensor
        tensor = tensor.cpu().contiguous()
        digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        digest.update((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr()))
    return digest.digest()
