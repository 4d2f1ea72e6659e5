"""Parts of torch that would reach for the real GPU, or trip over the simulator, and the ways round them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.cuda.nccl
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor

from syncbench._sim.device import compiled_code
from syncbench._sim.private.dispatcher import without_our_keys
from syncbench._sim.private.patching import Patches


def _new_fake_tensor(
    new: Callable[..., Any], cls: type, mode: Any, meta: Tensor, device: Any, *args: Any, **kwargs: Any
) -> Any:
    """Tracing, as in `torch.export`, makes fake tensors. On "cuda", autograd would abort the process."""
    if (
        torch.device(device).type == "cuda" and not compiled_code.thread.is_tracing
    ):  # which guards against that
        device = "cpu"
    return new(cls, mode, meta, device, *args, **kwargs)


def _keys_of_higher_order_call(compute: Callable[..., Any], *args: Any) -> Any:
    """`torch.cond` and `flex_attention` dispatch in Python, and have nothing for our keys."""
    return without_our_keys(compute(*args))


def _scatter(
    tensor: Tensor, devices: Sequence[int], sizes: Sequence[int] | None, dim: int, streams: object
) -> list[Tensor]:
    chunks = tensor.split(list(sizes), dim) if sizes else tensor.chunk(len(devices), dim)
    return [chunk.to(device, non_blocking=True) for chunk, device in zip(chunks, devices, strict=False)]


def _gather(tensors: Sequence[Tensor], dim: int, destination: int | None) -> Tensor:
    if destination == -1:
        return torch.cat([tensor.cpu() for tensor in tensors], dim)
    return torch.cat([tensor.cuda(destination) for tensor in tensors], dim)


def _broadcast(tensor: Tensor, devices: Sequence[int]) -> list[Tensor]:
    return [tensor.to(device, non_blocking=True) for device in devices]


def _broadcast_all(tensors: Sequence[Tensor], devices: Sequence[int], buffer_size: int) -> list[list[Tensor]]:
    return [[tensor.to(device, non_blocking=True) for tensor in tensors] for device in devices]


def install(patches: Patches) -> None:
    patches.wrap(FakeTensor, "__new__", _new_fake_tensor)
    patches.wrap(torch._ops, "_compute_keyset", _keys_of_higher_order_call)
    # What DataParallel needs.
    patches.add(torch._C, _scatter=_scatter, _gather=_gather)
    patches.add(torch._C, _broadcast=_broadcast, _broadcast_coalesced=_broadcast_all)
    patches.set(torch.nn.parallel._functions, _streams=None)
    patches.set(torch.cuda.nccl, is_available=lambda tensors: False)
