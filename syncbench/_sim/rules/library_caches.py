"""Operators for which cuDNN or cuFFT prepares each new shape. No GPU has confirmed these rules."""

import math
from collections.abc import Hashable

import torch

from syncbench._sim.device.gpu import gpu
from syncbench._sim.device.placement import placement_of
from syncbench._sim.rules.forms import Call, LooksUp, Rule


def _is_benchmarked(call: Call) -> bool:
    """ATen has a kernel of its own for depthwise convolutions, unless the channels come last."""
    if not (torch.backends.cudnn.benchmark and torch.backends.cudnn.enabled):
        return False
    source = call["input"]
    is_depthwise = 1 < call["groups"] == source.size(1) and not call["transposed"]
    return source.is_floating_point() and source.numel() and not (is_depthwise and source.stride(1) != 1)


def _convolution(call: Call) -> dict[str, Hashable]:
    """As `ConvolutionParams`."""
    source = call["input"]
    return {
        "input shape": tuple(source.shape),
        "weight shape": tuple(call["weight"].shape),
        "dtype": source.dtype,
        "device": placement_of(source),
        "channels last": source.size(1) > 1 and source.stride(1) == 1,
        **{name: tuple(call[name]) for name in ("stride", "padding", "dilation")},
        **{name: call[name] for name in ("groups", "transposed")},
    }


def _transform(call: Call) -> dict[str, Hashable]:
    """As `CuFFTParams`, but for the strides. The inverse of a complex transform shares its plan."""
    source = call["self"]
    sizes = [source.size(dim) for dim in call["dim"]]
    batch = source.numel() // math.prod(sizes)
    if call["last_dim_size"] is not None:
        sizes[-1] = call["last_dim_size"]
    return {
        "signal size": tuple(sizes),
        "batch": batch,
        "dtype": source.dtype,
        "real result": call["last_dim_size"] is not None,
    }


RULES: tuple[Rule, ...] = (
    LooksUp(
        "convolution",
        cache=lambda call: gpu.caches.convolutions,
        key=_convolution,
        when=_is_benchmarked,
        why="cuDNN runs its candidate kernels, and the host waits for their times.",
    ),
    LooksUp(
        "_fft_c2c _fft_c2r _fft_r2c",
        cache=lambda call: gpu.caches.fft_plans(placement_of(call["self"])),
        key=_transform,
        when=lambda call: call["dim"] and call["self"].numel(),
        why="Making a plan allocates on the device, and destroying one frees there, which waits.",
    ),
)
