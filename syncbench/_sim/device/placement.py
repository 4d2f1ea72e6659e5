"""Where a tensor is. All are really on the CPU, and a tag on the storage says where each pretends to be.

Views share their storage, and so their place. Outside the backend a tag does nothing, and in the
next one it holds again. Call these functions only where our own function mode is off.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from syncbench._sim.device.memory import Allocation
from syncbench._sim.private.internals import is_wrapper_subclass, parts_of, storage_of

HOST = -1
"""A placement is this or the index of a device, as `Tensor.get_device` has it."""
_PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter})
_TAG_NAMES, _HOSTS = itertools.repeat("_syncbench_device"), itertools.repeat(HOST)


class _Layouts:
    has_sparse = False
    """Whether a sparse tensor has ever been on a device."""


layouts = _Layouts()


def placement_of(tensor: Tensor) -> int:
    try:
        placement: int = getattr(storage_of(tensor), "_syncbench_device", HOST)
    except RuntimeError:  # it has no storage
        return max(map(placement_of, parts_of(tensor)), default=HOST)
    if placement == HOST and type(tensor) is not Tensor and is_wrapper_subclass(tensor):
        return max(map(placement_of, _wrapped_by(tensor)), default=HOST)
    return placement


def common_placement(values: Sequence[Any]) -> int | None:
    """Of plain tensors in one place, else None. Optimizers pass many, so C loops over them."""
    if _PLAIN_TYPES.issuperset(map(type, values)):
        try:
            found: set[int] = set(map(getattr, map(storage_of, values), _TAG_NAMES, _HOSTS))
        except RuntimeError:  # one has no storage
            return None
        if len(found) == 1:
            return found.pop()
    return None


def _wrapped_by(wrapper: Any) -> list[Tensor]:
    try:
        held = [getattr(wrapper, name) for name in wrapper.__tensor_flatten__()[0]]
    except AttributeError:  # it does not say, or is still being built
        held = list(vars(wrapper).values())
    return [value for value in held if isinstance(value, Tensor) and value is not wrapper]


def storage_placement(storage: object) -> int:
    return getattr(storage, "_syncbench_device", HOST)


def on_device(value: object) -> bool:
    return isinstance(value, Tensor) and placement_of(value) != HOST


def on_host(value: object) -> bool:
    return isinstance(value, Tensor) and placement_of(value) == HOST


def place(value: object, device: int) -> None:
    """Put a new tensor, or all those in a sequence, on a device."""
    if isinstance(value, Tensor):
        try:
            place_storage(storage_of(value), device)
        except RuntimeError:
            layouts.has_sparse |= device != HOST and value.layout is not torch.strided
            place(parts_of(value), device)
    elif isinstance(value, (list, tuple)):
        for item in value:
            place(item, device)


def place_storage(storage: Any, device: int) -> None:
    if getattr(storage, "_syncbench_device", HOST) != device:
        storage._syncbench_device = device
        storage._syncbench_allocation = None if device == HOST else Allocation(device, storage.nbytes())


def allocation_of(storage: object) -> Allocation | None:
    return getattr(storage, "_syncbench_allocation", None)


def allocate_again(storage: Any) -> None:
    """For a storage that has changed its size."""
    if allocation_of(storage):
        storage._syncbench_allocation = Allocation(storage_placement(storage), storage.nbytes())


def place_wrapper(wrapper: Tensor, device: int) -> None:
    """Its storage holds no memory."""
    storage_of(wrapper)._syncbench_device = device


def is_pinned(tensor: Tensor) -> bool:
    try:
        return hasattr(storage_of(tensor), "_syncbench_pinned")
    except RuntimeError:
        return any(map(is_pinned, parts_of(tensor)))


def tensors_in(values: Iterable[object]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from tensors_in(value)


@functools.cache
def as_device(placement: int) -> torch.device:
    return torch.device("cpu") if placement == HOST else torch.device("cuda", placement)
