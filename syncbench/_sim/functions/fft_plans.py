"""The functions beneath `torch.backends.cuda.cufft_plan_cache`."""

from collections.abc import Callable
from typing import Any

import torch

from syncbench._sim.device.gpu import gpu


def _resize(device: int, size: int) -> None:
    if size < 0:
        raise RuntimeError(f"cuFFT plan cache size must be non-negative, but got {size}")
    gpu.caches.fft_plans(device).resize(size)


REPLACEMENTS: dict[object, Callable[..., Any]] = {
    torch._cufft_get_plan_cache_size: lambda device: len(gpu.caches.fft_plans(device)),
    torch._cufft_get_plan_cache_max_size: lambda device: gpu.caches.fft_plans(device).capacity,
    torch._cufft_set_plan_cache_max_size: _resize,
    torch._cufft_clear_plan_cache: lambda device: gpu.caches.fft_plans(device).clear(),
}
