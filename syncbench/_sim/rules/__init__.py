"""When torch's CUDA code makes the host wait, as a table. `rulebook` explains the entries."""

import torch

from syncbench._sim.placement import on_device, on_host
from syncbench._sim.rulebook import Call, Hides, Mixes, Refuses, ReturnsOnHost, Rule, Waits

CHECKED_RELEASES = ("2.13", "2.14")
"""The releases of torch that the rules are tested on. On any other, the report says so."""

_INDEXING = "index _index_put_impl_"


def _indices(call: Call) -> list[torch.Tensor]:
    return [index for index in call["indices"] if index is not None]


def _is_mask(index: torch.Tensor) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def _is_masked_fill(call: Call) -> bool:
    indices, values = _indices(call), call["values"]
    is_one_mask = len(indices) == 1 and _is_mask(indices[0]) and on_device(indices[0])
    return is_one_mask and on_host(values) and values.numel() == 1 and not call["accumulate"]


RULES: tuple[Rule, ...] = (
    Waits("_local_scalar_dense equal allclose", "read", why="The answer is a Python value."),
    Hides("allclose", why="Its one read is counted for the whole."),
    Waits("_linalg_check_errors", "error_check", why="The solver's status is read, to raise on failure."),
    Hides("_linalg_check_errors", why="Its one read is counted for the whole."),
    Waits(
        "nonzero masked_select _unique _unique2 unique_dim unique_consecutive",
        "shape",
        why="The size of the result depends on the values.",
    ),
    Waits("bincount", "shape", times=2, why="The smallest and the largest value are read."),
    Waits(
        "repeat_interleave.Tensor",
        "shape",
        when=lambda call: call["output_size"] is None,
        times=2,
        why="The total is read, and the counts are checked for negative ones.",
    ),
    Waits(
        _INDEXING,
        "shape",
        when=lambda call: not _is_masked_fill(call),
        times=lambda call: sum(_is_mask(index) and on_device(index) for index in _indices(call)),
        why="A mask becomes the positions of its true entries.",
    ),
    Waits(
        _INDEXING,
        "upload",
        times=lambda call: sum(map(on_host, _indices(call))),
        why="Indices on the host are copied to the device.",
    ),
    Waits(
        "_index_put_impl_",
        "upload",
        when=lambda call: on_host(call["values"]) and not _is_masked_fill(call),
        why="A value on the host is copied to the device.",
    ),
    Refuses(
        _INDEXING,
        "indices should be either on cpu or on the same device as the indexed tensor (cpu)",
        when=lambda call: on_host(call["self"]) and any(map(on_device, _indices(call))),
    ),
    Mixes(_INDEXING, "indices", why="They are copied to the device."),
    Mixes("_pack_padded_sequence", "lengths", why="The host reads them."),
    ReturnsOnHost("_pack_padded_sequence", (1,), why="The host reads the batch sizes."),
    Hides(
        "one_hot",
        when=lambda call: call["num_classes"] != -1,
        why="Only the CPU checks the range of the classes.",
    ),
    Hides(
        "MaxBackward1 MinBackward1 MedianBackward0 NanmedianBackward0",
        why="Only the CPU reads the extreme to see whether it is NaN.",
    ),
)
