"""Single values that cross between host and device."""

import math
from collections.abc import Callable

import torch

from syncbench._releases import Releases
from syncbench._sim.device.placement import on_device, on_host, tensors_in
from syncbench._sim.rules.forms import Call, Hides, Mixes, ReadsOnHost, Refuses, Rule, Waits

_TWO_DEVICES = "Expected all tensors to be on the same device, but found at least two devices, cuda and cpu!"
_OVERFLOW = "value cannot be converted to a half-precision type without overflow"


def _compares_values(call: Call) -> bool:
    first, second = call["self"], call["other"]
    if first.shape != second.shape or not first.numel():
        return False
    return not first.is_set_to(second) or first.dtype != second.dtype or first.is_conj() != second.is_conj()


def _on_host(parameters: str) -> Callable[[Call], int]:
    return lambda call: sum(map(on_host, tensors_in(call[name] for name in parameters.split())))


def _overflows(value: object, dtype: torch.dtype | None) -> bool:
    """The check of `Scalar::to`, which the CPU skips when it writes a single half-precision number."""
    if dtype not in (torch.float16, torch.bfloat16) or not isinstance(value, int | float):
        return False
    return torch.finfo(dtype).max < abs(value) < math.inf


def _made_too_large(parameter: str) -> Callable[[Call], bool]:
    def test(call: Call) -> bool:
        like = call["self"]
        return _overflows(call[parameter], call["dtype"] or (None if like is None else like.dtype))

    return test


def _filled_from_host_too_large(call: Call) -> bool:
    value = call["value"]
    is_number = on_device(call["self"]) and on_host(value) and not value.dim()
    return is_number and _overflows(value.item(), call["self"].dtype)


RULES: tuple[Rule, ...] = (
    Waits("_local_scalar_dense allclose", "read", why="The answer is a Python value."),
    Hides("allclose", why="Its one read is counted for the whole."),
    Waits(
        "equal",
        "read",
        when=_compares_values,
        why="The answer is a Python value, unless the shapes or the addresses settle it.",
    ),
    Waits(
        "masked_fill_.Tensor index_fill_.int_Tensor",
        "read",
        when=lambda call: on_device(call["value"]),
        why="The kernel takes the value as a number.",
    ),
    Waits(
        "fill_.Tensor",
        "read",
        when=lambda call: on_host(call["self"]),
        why="A host tensor is filled with a value from the device.",
    ),
    Mixes("fill_.Tensor index_fill_.int_Tensor", "self value", why="The value is read as a number."),
    Waits(
        "where.self where.self_out",
        "upload",
        times=_on_host("condition self other"),
        why="Unlike arithmetic, it copies a host scalar to the device.",
    ),
    Waits(
        "normal.Tensor_Tensor normal.float_Tensor normal.Tensor_Tensor_out normal.float_Tensor_out",
        "error_check",
        when=lambda call: call["std"].numel(),
        releases=Releases(until="2.13"),
        times=lambda call: 2 if call["out"] is None else 1,
        why="The smallest deviation must not be negative. Without `out`, that is checked twice.",
    ),
    Waits("bernoulli_.Tensor", "upload", times=_on_host("p"), why="Probabilities on the host are copied."),
    Mixes("bernoulli_.Tensor", "p", why="They are copied to the device."),
    Refuses(
        "mse_loss smooth_l1_loss addcdiv addcdiv_ masked_fill_.Scalar index_fill_.int_Scalar",
        _TWO_DEVICES,
        when=_on_host("self target tensor1 tensor2 other mask index"),
    ),
    Refuses("full full_like new_full", _OVERFLOW, when=_made_too_large("fill_value")),
    Refuses("fill_.Scalar", _OVERFLOW, when=_made_too_large("value")),
    Refuses("scalar_tensor", _OVERFLOW, when=_made_too_large("s")),
    Refuses("fill_.Tensor", _OVERFLOW, when=_filled_from_host_too_large),
    Refuses("meshgrid block_diag embedding", _TWO_DEVICES, when=_on_host("tensors indices")),
    Refuses("addcmul addcmul_ lerp lerp_", _TWO_DEVICES, when=_on_host("self tensor1 end")),
    Refuses(
        "_foreach_add.Tensor _foreach_add_.Tensor",
        "scalar tensor is expected to be on cuda but is on cpu",
        when=lambda call: on_host(call["other"]) and all(map(on_device, call["self"])),
    ),
    Refuses(
        "_foreach_addcmul.Tensor _foreach_addcmul_.Tensor _foreach_addcdiv.Tensor _foreach_addcdiv_.Tensor",
        "Expected scalars to be on CPU, got cuda instead.",
        when=lambda call: on_device(call["scalars"]),
    ),
    Refuses(
        "tensor_split.tensor_indices_or_sections",
        "tensor_split expected tensor_indices_or_sections to be on cpu, but it's on cuda",
        when=lambda call: on_device(call["tensor_indices_or_sections"]),
    ),
    ReadsOnHost(
        "tensor_split.tensor_indices_or_sections",
        "tensor_indices_or_sections",
        why="They give the sizes of the parts.",
    ),
    Refuses(
        "torch.Tensor.apply_ torch.Tensor.map_ torch.Tensor.map2_",
        "apply_, map_ and map2_ are only implemented on CPU tensors",
        error=TypeError,
    ),
    Refuses(
        "randint_like.Tensor randint_like.Tensor_generator",
        "high must be a scalar tensor and on CPU",
        when=lambda call: on_device(call["high"]),
    ),
)
