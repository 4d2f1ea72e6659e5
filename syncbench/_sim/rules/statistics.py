"""Reductions, searches and quantization, where they need a value on the host."""

import torch
from torch import Tensor

from syncbench._sim.rules.forms import Call, Computes, Hides, Refuses, Rule, Waits

_LONGEST_FUSED_MODE = 2048


def _mode_waits(call: Call) -> int:
    values = call["self"]
    length = values.size(call["dim"]) if values.dim() else 1
    if length <= _LONGEST_FUSED_MODE:
        return 0
    return int(values.numel() // length * (5 if values.dtype == torch.bool else 12))


def _integer_histogram(call: Call) -> Tensor:
    values = call["self"]
    counts: Tensor = torch.histc(values.double(), call["bins"], call["min"], call["max"])
    return counts.to(values.dtype)


RULES: tuple[Rule, ...] = (
    Waits(
        "histc",
        "read",
        when=lambda call: call["min"] == call["max"] and call["self"].numel(),
        times=2,
        why="With no range given, the smallest and the largest value are read.",
    ),
    Computes(
        "histc.default",
        by=_integer_histogram,
        when=lambda call: not call["self"].is_floating_point() and call["self"].dtype != torch.bool,
        why="Only CUDA counts integers.",
    ),
    Refuses(
        "histogram _histogramdd_bin_edges _histogramdd_from_bin_cts _histogramdd_from_bin_tensors",
        "Could not run this histogram with arguments from the 'CUDA' backend.",
        error=NotImplementedError,
    ),
    Waits(
        "median.default nanmedian.default",
        "upload",
        when=lambda call: not call["self"].numel(),
        why="The NaN for an empty input is made on the host.",
    ),
    Waits(
        "mode",
        "read",
        times=_mode_waits,
        why="Long slices go through Thrust one by one, and each of its algorithms ends in a wait.",
    ),
    Hides("quantile nanquantile", why="Only the CPU checks that q lies between 0 and 1."),
    Hides(
        "MaxBackward1 MinBackward1 MedianBackward0 NanmedianBackward0",
        why="Only the CPU reads the extreme to see whether it is NaN.",
    ),
    Waits(
        "searchsorted",
        "error_check",
        when=lambda call: call["sorter"] is not None and call["sorter"].numel(),
        times=2,
        why="The sorter's smallest and largest index must be in range.",
    ),
    Waits(
        "segment_reduce",
        "error_check",
        when=lambda call: call["lengths"] is not None and not call["unsafe"],
        times=2,
        why="The lengths must not be negative, and must add up to the data's.",
    ),
    Waits(
        "fake_quantize_per_channel_affine_cachemask _fake_quantize_learnable_per_channel_affine"
        " _fake_quantize_learnable_per_channel_affine_backward quantize_per_channel",
        "error_check",
        times=2,
        why="The smallest and the largest zero point must be in range.",
    ),
    Waits(
        "_fake_quantize_learnable_per_tensor_affine _fake_quantize_learnable_per_tensor_affine_backward"
        " quantize_per_tensor.tensor_qparams quantize_per_tensor_dynamic",
        "read",
        times=2,
        why="The kernel takes the scale and the zero point as numbers.",
    ),
)
