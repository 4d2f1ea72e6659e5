"""Which fused attention kernels a call could use. torch would answer for the CPU."""

from typing import Any

import torch
from torch import Tensor

from syncbench._sim.device.gpu import gpu
from syncbench._sim.private.internals import RELEASE
from syncbench._sim.private.patching import Patches

_HALF_TYPES = (torch.float16, torch.bfloat16)
_WIDEST_FLASH_HEAD = 256
_WIDEST_CUDNN_HEAD = 128
_ALIGNMENT_BYTES = 16


def _suits_any(params: Any, dtypes: tuple[torch.dtype, ...], *, shares_heads: bool) -> bool:
    query, key, value = tensors = params.query, params.key, params.value
    if not all(each.is_cuda and each.dim() == 4 and each.dtype == query.dtype for each in tensors):
        return False
    if query.dtype not in dtypes or query.size(-1) != key.size(-1):
        return False
    if query.is_nested:  # torch.nested checks the rest itself
        return True
    heads, key_heads = query.size(1), key.size(1)
    heads_fit = heads % key_heads == 0 if shares_heads and params.enable_gqa else heads == key_heads
    is_dense = all(each.size(2) and (each.stride(-1) == 1 or each.size(-1) == 1) for each in tensors)
    return is_dense and heads_fit and query.size(0) == key.size(0) and key.shape[:2] == value.shape[:2]


def _is_ampere_or_newer() -> bool:
    return gpu.architecture.major >= 8


def _is_aligned(*tensors: Tensor) -> bool:
    return all(each.size(-1) * each.element_size() % _ALIGNMENT_BYTES == 0 for each in tensors)


def _can_use_flash(params: Any, debug: bool = False) -> bool:
    query, key = params.query, params.key
    return (
        torch.backends.cuda.flash_sdp_enabled()
        and _is_ampere_or_newer()
        and _suits_any(params, _HALF_TYPES, shares_heads=True)
        and params.attn_mask is None
        and query.size(-1) == params.value.size(-1) <= _WIDEST_FLASH_HEAD
        and (query.is_nested or not params.is_causal or query.size(2) == key.size(2))
    )


def _can_use_efficient(params: Any, debug: bool = False) -> bool:
    return (
        torch.backends.cuda.mem_efficient_sdp_enabled()
        and (_is_ampere_or_newer() or params.query.dtype is not torch.bfloat16)
        and _suits_any(params, (*_HALF_TYPES, torch.float32), shares_heads=RELEASE >= (2, 14))
        and _is_aligned(params.query, params.value)
    )


def _can_use_cudnn(params: Any, debug: bool = False) -> bool:
    return (
        torch.backends.cuda.cudnn_sdp_enabled()
        and _is_ampere_or_newer()
        and _suits_any(params, _HALF_TYPES, shares_heads=True)
        and not params.query.is_nested
        and _is_aligned(params.query, params.value)
        and max(params.query.size(-1), params.value.size(-1)) <= _WIDEST_CUDNN_HEAD
    )


def install(patches: Patches) -> None:
    patches.set(
        torch._C,
        _can_use_flash_attention=_can_use_flash,
        _can_use_mem_efficient_attention=_can_use_efficient,
        _can_use_cudnn_attention=_can_use_cudnn,
        _is_flash_attention_available=lambda: True,
    )
