"""Moving a tensor to the host or to a device."""

from typing import Any

import torch
from torch import Tensor

from syncbench._sim.device.call_context import changed
from syncbench._sim.device.placement import as_device, placement_of
from syncbench._sim.functions.calls import Function, send_gradient_back
from syncbench._sim.mode import run_inside
from syncbench._sim.private.internals import TensorBase, is_wrapper_subclass

_convert = Function(TensorBase.to)
_convert_in_same_place = Function(TensorBase.to, backward_may_wait=False)
_CPU = torch.device("cpu")


def move(
    tensor: Tensor,
    destination: int,
    *,
    dtype: torch.dtype | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: torch.memory_format | None = None,
) -> Tensor:
    source = placement_of(tensor)
    options: dict[str, Any] = {"dtype": dtype or tensor.dtype, "non_blocking": non_blocking}
    if memory_format is not None:
        options["memory_format"] = memory_format
    if source == destination:
        same: Tensor = _convert_in_same_place((tensor,), {**options, "device": _CPU, "copy": copy}, source)
        return same
    if is_wrapper_subclass(tensor):
        # The subclass moves the tensors that it holds, so it must hear the real destination.
        options["device"] = as_device(destination)
        with changed(requested=destination):
            result: Tensor = run_inside(torch.ops.aten._to_copy.default, (tensor,), options)
    else:
        result = _convert((tensor,), {**options, "device": _CPU, "copy": True}, destination)
    send_gradient_back(result, source)
    return result
