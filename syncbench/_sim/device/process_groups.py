"""The process groups that stand for NCCL's, and so take only tensors on the device."""

import weakref
from collections.abc import Iterable
from typing import Any

import torch

from syncbench._sim.device.placement import on_host, tensors_in

nccl_only: "weakref.WeakSet[Any]" = weakref.WeakSet()


def refuse_host_tensors(group: Any, values: Iterable[object]) -> None:
    """`group` is a process group or its name."""
    if isinstance(group, str):
        group = torch._C._distributed_c10d._resolve_process_group(group)  # type: ignore[arg-type, unused-ignore]
    if group in nccl_only and any(on_host(each) and not each.is_meta for each in tensors_in(values)):
        raise RuntimeError("No backend type associated with device type cpu")
