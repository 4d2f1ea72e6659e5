"""Storages that know their place, which `torch.save`, `torch.load` and `copy.deepcopy` go by."""

from collections.abc import Callable
from typing import Any

import torch

from syncbench._sim.gpu import gpu
from syncbench._sim.patching import Patches
from syncbench._sim.placement import HOST, as_device, place_storage, storage_placement

_Base: Any = torch._C.StorageBase


def _device(storage: torch.UntypedStorage) -> torch.device:
    placement = storage_placement(storage)
    return _Base.device.__get__(storage) if placement == HOST else as_device(placement)  # type: ignore[no-any-return]


def _new(cls: type, *args: Any, device: Any = None, **kwargs: Any) -> Any:
    placement = HOST if device is None else gpu.placement_named(device)
    if placement == HOST and device is not None:
        kwargs["device"] = device
    storage = _Base.__new__(cls, *args, **kwargs)
    place_storage(storage, placement)
    return storage


def _empty_like(new: Callable[..., Any], storage: torch.UntypedStorage) -> Any:
    result = new(storage)
    place_storage(result, storage_placement(storage))
    return result


def install(patches: Patches) -> None:
    patches.set(torch.UntypedStorage, device=property(_device), __new__=staticmethod(_new))
    patches.wrap(torch.UntypedStorage, "new", _empty_like)
