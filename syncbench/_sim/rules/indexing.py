"""Advanced indexing. Lists inside brackets have become tensors by now: see `subscripts`."""

import torch
from torch import Tensor

from syncbench._sim.device.placement import on_device, on_host
from syncbench._sim.rules.forms import Call, Mixes, Refuses, Rule, Waits

_PUT = "_index_put_impl_"
_BOTH = f"index {_PUT}"


def _indices(call: Call) -> list[Tensor]:
    return [index for index in call["indices"] if index is not None]


def _is_mask(index: Tensor) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def _is_masked_fill(call: Call) -> bool:
    """One mask and one host value need no positions."""
    indices, values = _indices(call), call["values"]
    is_one_mask = len(indices) == 1 and _is_mask(indices[0]) and on_device(indices[0])
    is_number = on_host(values) and values.numel() == 1
    return is_one_mask and is_number and on_device(call["self"]) and not call["accumulate"]


def _sorts_indices(call: Call) -> bool:
    return bool(call["accumulate"]) or (
        call["values"] is not None and torch.are_deterministic_algorithms_enabled()
    )


def _host_indices(call: Call) -> int:
    """A host mask's positions go up through pinned memory, without a wait, unless they are to be sorted."""
    indices = [index for index in _indices(call) if on_host(index)]
    masks = sum(mask.dim() for mask in indices if _is_mask(mask) and _sorts_indices(call) and mask.any())
    return masks + sum(not _is_mask(index) and index.numel() > 0 for index in indices)


def _device_indices(call: Call) -> int:
    indices = filter(on_device, _indices(call))
    return sum(bool(index.any() if _is_mask(index) else index.numel()) for index in indices)


def _is_scalar_elsewhere(call: Call) -> bool:
    return on_device(call["values"]) != on_device(call["self"]) and call["values"].dim() == 0


RULES: tuple[Rule, ...] = (
    Waits(
        _BOTH,
        "shape",
        when=lambda call: not _is_masked_fill(call),
        times=lambda call: sum(_is_mask(index) and on_device(index) for index in _indices(call)),
        why="A mask becomes the positions of its true entries.",
    ),
    Waits(
        _BOTH,
        "upload",
        when=lambda call: on_device(call["self"]),
        times=_host_indices,
        why="Indices on the host are copied to the device.",
    ),
    Waits(
        _PUT,
        "download",
        when=lambda call: on_host(call["self"]),
        times=lambda call: _device_indices(call) + _is_scalar_elsewhere(call),
        why="Indices and a single value are copied to the host tensor that they change.",
    ),
    Waits(
        _PUT,
        "upload",
        when=lambda call: (
            on_device(call["self"]) and _is_scalar_elsewhere(call) and not _is_masked_fill(call)
        ),
        why="A single value on the host is copied to the device.",
    ),
    Mixes(_BOTH, "self indices values", why="They are copied, or refused below."),
    Refuses(
        "index",
        "indices should be either on cpu or on the same device as the indexed tensor (cpu)",
        when=lambda call: on_host(call["self"]),
    ),
    Refuses(
        _PUT,
        "Expected all tensors to be on the same device, but found at least two devices, cuda and cpu!",
        when=lambda call: (
            on_device(call["values"]) != on_device(call["self"])
            and call["values"].dim() > 0
            and not _is_masked_fill(call)
        ),
    ),
)
