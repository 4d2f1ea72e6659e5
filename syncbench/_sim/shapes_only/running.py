"""What `--shapes-only` needs above the operators: reads of invented values, storages, and files."""

import functools
from collections.abc import Callable, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import Tensor

from syncbench._errors import UsageError
from syncbench._sim.device import values
from syncbench._sim.device.gpu import gpu
from syncbench._sim.device.placement import place_storage, storage_placement
from syncbench._sim.mode import MODE, Handler
from syncbench._sim.private.patching import Patches
from syncbench._sim.shapes_only import checkpoints
from syncbench._sim.shapes_only.endless_loops import LoopWatch

_READS = frozenset(
    [
        "__array__",
        "__bool__",
        "__float__",
        "__index__",
        "__int__",
        "allclose",
        "equal",
        "is_nonzero",
        "item",
        "nonzero",
        "numpy",
        "tolist",
    ]
)


class _Reads:
    """Sees the calls that turn a tensor into something that Python can branch on, sync or no sync."""

    def __init__(self) -> None:
        self._loops = LoopWatch(gpu.session.locator)

    def choose_handler(self, choose: Callable[[Any], Handler | None], function: Any) -> Handler | None:
        handler, name = choose(function), getattr(function, "__name__", "")
        if handler and name == "backward":
            return functools.partial(self._backward, handler)
        return functools.partial(self._read, handler) if handler and name in _READS else handler

    def _backward(self, handler: Handler, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        self._loops.step_made()
        return handler(args, kwargs)

    def _read(self, handler: Handler, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = handler(args, kwargs)
        if any(isinstance(arg, Tensor) and values.is_invented(arg) for arg in args):
            self._loops.read_invented()
        return result


def _resize(resize: Callable[..., Any], storage: Any, nbytes: int) -> Any:
    """FSDP frees a parameter by resizing its storage. One with no values only says that it is freed."""
    if not values.has_no_values(storage) or storage.resizable():
        return resize(storage, nbytes)
    if nbytes > torch._C.StorageBase.nbytes(storage):  # type: ignore[attr-defined]
        raise RuntimeError("under --shapes-only, the storage of a large tensor cannot grow")
    storage._syncbench_size = nbytes
    return storage


def _size(size: Callable[..., int], storage: Any) -> int:
    return int(getattr(storage, "_syncbench_size", size(storage)))


def _send(reduce: Callable[..., Any], storage: Any) -> Any:
    """To another process, as from a data loader's worker. The tags would not travel by themselves."""
    if values.has_no_values(storage):
        return _received_without_values, (
            storage.nbytes(),
            values.constant_of(storage),
            storage_placement(storage),
        )
    return (_received_invented, reduce(storage)) if values.is_invented(storage) else reduce(storage)


def _received_without_values(nbytes: int, constant: int, placement: int) -> Any:
    storage = values.storage_without_values(nbytes, constant)
    place_storage(storage, placement)
    return storage


def _received_invented(rebuild: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    storage = rebuild(*arguments)
    values.mark_invented(storage)
    return storage


def _share(share: Callable[..., Any], storage: Any) -> Any:
    return storage if values.has_no_values(storage) else share(storage)


def install(patches: Patches) -> None:
    try:
        values.addresses()
    except (OSError, AttributeError) as error:
        raise UsageError(
            f"--shapes-only reserves 16 TB of addresses, but no memory, and the system refuses: {error}. "
            "It needs Linux or macOS, with no `ulimit -v` and no strict overcommit."
        ) from error
    checkpoints.install(patches)
    patches.set(MODE, choose_handler=functools.partial(_Reads().choose_handler, MODE.choose_handler))
    MODE.handlers.clear()
    patches.wrap(torch.UntypedStorage, "resize_", _resize)
    patches.wrap(torch.UntypedStorage, "size", _size)
    patches.wrap(torch.UntypedStorage, "share_memory_", _share)
    reduce = torch.multiprocessing.reductions.reduce_storage
    ForkingPickler.register(torch.UntypedStorage, functools.partial(_send, reduce))
    patches.on_exit(ForkingPickler.register, torch.UntypedStorage, reduce)
