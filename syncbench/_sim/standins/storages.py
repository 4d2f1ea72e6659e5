"""Storages that know their place, which `torch.save`, `torch.load` and `copy.deepcopy` go by."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from syncbench._events import Kind
from syncbench._sim.device.gpu import gpu
from syncbench._sim.device.placement import HOST, as_device, place_storage, storage_placement
from syncbench._sim.private.internals import functions_unseen
from syncbench._sim.private.patching import Patches

_Base: Any = torch._C.StorageBase


def _device(storage: torch.UntypedStorage) -> torch.device:
    placement = storage_placement(storage)
    return _Base.device.__get__(storage) if placement == HOST else as_device(placement)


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


def _file_copy(kind: Kind, copy: Callable[..., Any], storage: torch.UntypedStorage, *args: Any) -> Any:
    """The format of `pickle` moves a storage's bytes in C++, by way of the host."""
    if storage_placement(storage) != HOST and storage.nbytes():
        gpu.wait(kind, "aten::copy_", nbytes=storage.nbytes())
    return copy(storage, *args)


def _pickle(reduce: Callable[..., Any], tensor: torch.Tensor, *args: Any) -> Any:
    with functions_unseen():
        gpu.host_reads((tensor,))
    return reduce(tensor, *args)


def install(patches: Patches) -> None:
    patches.wrap(torch.Tensor, "_reduce_ex_internal", _pickle)
    patches.set(torch.UntypedStorage, device=property(_device), __new__=staticmethod(_new))
    patches.wrap(torch.UntypedStorage, "new", _empty_like)
    patches.wrap(torch.UntypedStorage, "_write_file", functools.partial(_file_copy, "download"))
    patches.wrap(torch.UntypedStorage, "_set_from_file", functools.partial(_file_copy, "upload"))
