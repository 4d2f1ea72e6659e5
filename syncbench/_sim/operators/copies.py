"""Copies between host and device, and which of them block."""

from torch import Tensor, strided

from syncbench._sim.device.gpu import gpu
from syncbench._sim.device.placement import HOST, is_pinned, placement_of
from syncbench._sim.private.internals import parts_of

_OP = "aten::copy_"


def copied(target: Tensor, source: Tensor, non_blocking: bool) -> None:
    """Report that `source` is copied into `target`, of which at least one is on a device."""
    if source.layout != strided and target.layout == source.layout:
        for target_part, source_part in zip(parts_of(target), parts_of(source), strict=True):
            copied(target_part, source_part, non_blocking)
        return
    if not (nbytes := target.numel() * target.element_size()):
        return
    is_download, is_upload = placement_of(target) == HOST, placement_of(source) == HOST
    if not (is_download or is_upload):
        gpu.launch(_OP, nbytes=nbytes + source.numel() * source.element_size())
    elif not non_blocking:
        gpu.wait("download" if is_download else "upload", _OP, nbytes=nbytes)
    elif is_upload:
        gpu.launch(_OP, nbytes=nbytes, crosses_bus=True)
    elif is_pinned(target) and _needs_no_staging(target, source):
        gpu.launch(_OP, nbytes=nbytes, crosses_bus=True)
        gpu.races.started(target, gpu.stream, gpu.session.locator.here())
    else:
        gpu.wait_for_pageable_download(_OP, nbytes)


def _needs_no_staging(target: Tensor, source: Tensor) -> bool:
    """Where one memcpy cannot fill the target, torch downloads into a pageable tensor first."""
    if target.is_contiguous():
        return True
    by_stride = sorted(range(target.dim()), key=target.stride, reverse=True)
    is_dense = target.permute(by_stride).is_contiguous()
    return is_dense and (target.dtype, target.stride()) == (source.dtype, source.stride())
