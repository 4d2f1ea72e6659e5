"""Hiding the machine's real accelerators, which the Trainer and Lightning would prefer to CUDA."""

import functools
from collections.abc import Callable

import torch

from syncbench._sim.private.patching import Patches


def _always(answer: object) -> Callable[[], object]:
    """Cached as some of torch's own are, since programs call their `cache_clear`."""
    return functools.cache(lambda: answer)


def install(patches: Patches) -> None:
    # For those who imported it by name.
    patches.add(torch._C, _mps_is_available=_always(False))
    torch.backends.mps.is_available.cache_clear()
    patches.on_exit(torch.backends.mps.is_available.cache_clear)
    patches.set(torch.backends.mps, is_available=_always(False), is_built=_always(False))
    for module in (torch.mps, torch.xpu, torch.mtia):
        patches.set(module, is_available=_always(False), device_count=_always(0))
    patches.set(torch.mps, manual_seed=lambda seed: None)  # `torch.manual_seed` would start the device
