"""The device's own random numbers, which differ from the host's for the same seed.

Like CUDA's, a generator's state is a seed and an offset that each drawing operator advances.
"""

import hashlib
import secrets
import struct
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch

from syncbench._sim.device.gpu import gpu
from syncbench._sim.device.placement import HOST
from syncbench._sim.private.internals import functions_unseen, generator_identity

_HostGenerator = torch.Generator
_STATE = struct.Struct("<QQ")
_by_identity: "weakref.WeakValueDictionary[int, DeviceGenerator]" = weakref.WeakValueDictionary()


class DeviceGenerator(_HostGenerator):
    def __new__(cls, device: torch.device) -> Self:
        return super().__new__(cls)

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._seed, self._offset = _HostGenerator.initial_seed(self), 0
        _by_identity[generator_identity(self)] = self

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self._device

    def manual_seed(self, seed: int) -> Self:
        self._seed, self._offset = int(seed) % 2**64, 0
        return self

    def seed(self) -> int:
        return self.manual_seed(secrets.randbits(53)).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> Self:
        self._offset = offset
        return self

    def get_state(self) -> torch.Tensor:
        with functions_unseen():
            return torch.tensor(list(_STATE.pack(self._seed, self._offset)), dtype=torch.uint8)

    def set_state(self, new_state: torch.Tensor) -> Self:
        if new_state.dtype != torch.uint8 or new_state.is_cuda:
            raise TypeError("RNG state must be a torch.ByteTensor")
        if new_state.numel() != _STATE.size:
            raise RuntimeError("RNG state is wrong size")
        self._seed, self._offset = _STATE.unpack(bytes(new_state.tolist()))
        return self

    def clone_state(self) -> "DeviceGenerator":
        return DeviceGenerator(self._device).manual_seed(self._seed).set_offset(self._offset)

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceGenerator, (self._device,), (self._seed, self._offset)

    def __setstate__(self, state: Any) -> None:
        self._seed, self._offset = state

    def advance(self) -> Self:
        """Make the CPU generator underneath ready for the next operator."""
        digest = hashlib.blake2b(_STATE.pack(self._seed, self._offset), digest_size=8).digest()
        _HostGenerator.manual_seed(self, int.from_bytes(digest))
        self._offset += 4
        return self


class _AnyGenerator(type(_HostGenerator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _HostGenerator)


class Generator(_HostGenerator, metaclass=_AnyGenerator):
    """Stands in for `torch.Generator`."""

    def __new__(cls, device: Any = "cpu") -> Any:
        if gpu.is_on and device is not None and gpu.placement_named(device) != HOST:
            return DeviceGenerator(torch.device(device))
        return _HostGenerator(device)


class DefaultGenerators(dict[int, DeviceGenerator]):
    """Stands in for `torch.cuda.default_generators`, for any index."""

    def __missing__(self, index: int) -> DeviceGenerator:
        # torch.manual_seed seeds host and device alike, and may have run before the backend started.
        generator = DeviceGenerator(torch.device("cuda", index)).manual_seed(torch.initial_seed())
        return self.setdefault(index, generator)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(torch.cuda.device_count()))


defaults = DefaultGenerators()


def all_on_device() -> list[DeviceGenerator]:
    return list(_by_identity.values())


def for_draw(given: torch.Generator | None, placement: int) -> torch.Generator | None:
    """The generator for an operator to draw from. Refuses one from the wrong place."""
    if given is None:
        return None if placement == HOST else defaults[placement].advance()
    ours = _by_identity.get(generator_identity(given))
    if (ours is None) != (placement == HOST):
        expected, found = ("cuda", "cpu") if ours is None else ("cpu", "cuda")
        raise RuntimeError(f"Expected a '{expected}' device type for generator but found '{found}'")
    return given if ours is None else ours.advance()


@contextmanager
def as_default(placement: int) -> Iterator[None]:
    """For the few operators that take no generator."""
    host_state = torch.default_generator.get_state()
    torch.default_generator.set_state(_HostGenerator.get_state(defaults[placement].advance()))
    try:
        yield
    finally:
        torch.default_generator.set_state(host_state)
