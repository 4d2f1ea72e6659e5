"""Rough sizes of the kernels that operators launch, for the queue model."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from syncbench._sim.device.gpu import gpu
from syncbench._sim.device.placement import tensors_in

_NO_KERNEL = ("empty", "new_empty", "resize", "set_", "_local_scalar_dense", "is_", "record_stream", "_nnz")
_PRECISIONS = {torch.float16: "half", torch.bfloat16: "half", torch.float64: "double"}
_LEFT_FACTOR = {"mm": 0, "bmm": 0, "mv": 0, "dot": 0, "addmm": 1, "baddbmm": 1, "addmv": 1}
_GATHERS = ("embedding", "index", "index_select", "gather", "take")
_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"


def report_launch(name: str, args: Sequence[Any], result: Any) -> None:
    """Report the operator `name` as one kernel that reads its inputs and writes its outputs once."""
    if name.startswith(_NO_KERNEL):
        return
    inputs = list(tensors_in(args))
    outputs = list(tensors_in((args[0] if result is None and args else result,)))
    written = sum(map(_bytes, outputs))
    read = written if name in _GATHERS else sum(map(_bytes, inputs))
    if read + written:
        gpu.launch(
            f"aten::{name}",
            flops=_flops(name.removesuffix("_"), args, outputs),
            nbytes=read + written,
            precision=_PRECISIONS.get((inputs or outputs)[0].dtype, "single"),
        )


def _bytes(tensor: torch.Tensor) -> int:
    return tensor.numel() * tensor.element_size()


def _flops(name: str, args: Sequence[Any], outputs: list[torch.Tensor]) -> int:
    elements = sum(output.numel() for output in outputs)
    if name in _LEFT_FACTOR:
        return 2 * elements * int(args[_LEFT_FACTOR[name]].size(-1))
    if name == "convolution":
        is_transposed = args[6]
        return 2 * (args[0].numel() if is_transposed else elements) * int(math.prod(args[1].shape[1:]))
    if name == "convolution_backward":
        gradient, source, weight, is_transposed, wanted = args[0], args[1], args[2], args[7], args[10]
        positions = (source if is_transposed else gradient).numel()
        return int(2 * positions * math.prod(weight.shape[1:]) * sum(wanted[:2]))
    if name == _ATTENTION:
        return int(2 * 2 * args[0].numel() * args[1].size(-2))  # two products
    if name == f"{_ATTENTION}_backward":
        return int(5 * 2 * args[1].numel() * args[2].size(-2))  # the scores again, and four gradients
    return elements
