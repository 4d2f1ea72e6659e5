"""CUDA's autocast, for tensors that torch takes for the CPU's, where other lists hold."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from syncbench._sim.device.placement import on_device, tensors_in
from syncbench._sim.private import dispatcher
from syncbench._sim.private.dispatcher import AUTOCAST, CPU_AUTOCAST
from syncbench._sim.private.internals import RELEASE, Operator, functions_unseen
from syncbench._sim.private.patching import Patches
from syncbench._sim.rules.forms import Call

# The lists of ATen/autocast_mode.h, which a test compares them with. A bare name is the default overload.
LOWER_PRECISION = """
    _convolution _convolution.deprecated _scaled_dot_product_flash_attention _thnn_fused_gru_cell
    _thnn_fused_lstm_cell addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc
    conv_transpose1d conv_transpose2d.input conv_transpose3d.input convolution einsum gru_cell
    linalg_multi_dot linalg_vecdot linear lstm_cell matmul mm mv prelu rnn_relu_cell rnn_tanh_cell
    scaled_dot_product_attention
"""
FP32 = """
    _upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d acos asin binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss
    cosine_similarity dist erfinv exp expm1 frobenius_norm.dim group_norm hinge_embedding_loss huber_loss
    kl_div l1_loss layer_norm log log10 log1p log2 logsumexp margin_ranking_loss mse_loss multi_margin_loss
    multilabel_margin_loss native_layer_norm nll_loss nll_loss2d nuclear_norm nuclear_norm.dim pdist
    poisson_nll_loss pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor reciprocal renorm rsqrt sinh
    smooth_l1_loss soft_margin_loss softplus tan triplet_margin_loss upsample_bicubic2d upsample_bilinear2d
    upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d
""" + ("rms_norm" if RELEASE >= (2, 12) else "")
FP32_UNLESS_TOLD = """
    cumprod cumsum linalg_matrix_norm linalg_matrix_norm.str_ord linalg_vector_norm log_softmax.int
    norm.Scalar norm.ScalarOpt_dim prod prod.dim_int softmax.int sum sum.dim_IntList
"""
WIDEST = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"
# On a GPU these become _cudnn_rnn, which has an autocast kernel of its own.
_RECURRENT = (
    "gru.data gru.input lstm.data lstm.input rnn_relu.data rnn_relu.input rnn_tanh.data rnn_tanh.input"
)

Policy = Callable[[Call], torch.dtype | None]


class _Cache(threading.local):
    def __init__(self) -> None:
        self.weights: dict[int, tuple[Tensor, Tensor]] = {}
        """Each weight and its cast, by id, until the outermost autocast region ends."""


_cache = _Cache()


def _is_eligible(value: Any) -> bool:
    return on_device(value) and value.is_floating_point() and value.dtype is not torch.float64


def _lower_precision(call: Call) -> torch.dtype:
    return torch.get_autocast_dtype("cuda")


def _fp32(call: Call) -> torch.dtype:
    return torch.float32


def _fp32_unless_told(call: Call) -> torch.dtype | None:
    return torch.float32 if call["dtype"] is None else None


def _widest(call: Call) -> torch.dtype:
    dtypes = {tensor.dtype for tensor in tensors_in(call.args) if _is_eligible(tensor)}
    return torch.float32 if torch.float32 in dtypes else _lower_precision(call)


def _banned(call: Call) -> None:
    raise RuntimeError(
        "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast. "
        "Use binary_cross_entropy_with_logits or BCEWithLogitsLoss."
    )


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if type(value) is list:
        return [_cast(item, dtype) for item in value]
    if not isinstance(value, Tensor) or value.dtype is dtype or not _is_eligible(value):
        return value
    is_weight = value.dtype is torch.float32 and value.requires_grad and value.is_leaf
    if not (is_weight and torch.is_autocast_cache_enabled() and torch.is_grad_enabled()):
        return value.to(dtype)
    cached = _cache.weights.get(id(value))
    if cached is None or cached[1].dtype is not dtype:
        cached = _cache.weights[id(value)] = value, value.to(dtype)
    return cached[1]


def _kernel(operator: Operator, policy: Policy) -> Callable[..., Any]:
    run = dispatcher.entry_point(operator)
    parameters = dispatcher.parameters_of(operator)
    restore_numbers = dispatcher.number_restorer(operator)

    def cast_and_run(*args: Any, **kwargs: Any) -> Any:
        with functions_unseen(), AUTOCAST.excluded():
            cast = restore_numbers(args) if restore_numbers else args
            if torch.is_autocast_enabled("cuda") and (dtype := policy(Call(args, kwargs, parameters))):
                cast = [_cast(value, dtype) for value in cast]
            return run(*cast, **kwargs)

    return cast_and_run


@functools.cache
def register() -> None:
    """Once in a process. The kernels act only inside `run`."""
    AUTOCAST.claim(None)
    policies: dict[str, Policy] = {
        LOWER_PRECISION: _lower_precision,
        _RECURRENT: _lower_precision,
        FP32: _fp32,
        FP32_UNLESS_TOLD: _fp32_unless_told,
        WIDEST: _widest,
        "binary_cross_entropy": _banned,
    }
    for names, policy in policies.items():
        for name in names.split():
            if name in dispatcher.overloads_of(name):
                AUTOCAST.register(name, _kernel(dispatcher.operator_named(name), policy))


def run(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a function on device tensors: CUDA's autocast applies to it, and the CPU's does not."""
    with AUTOCAST.included(), CPU_AUTOCAST.excluded():
        return function(*args, **kwargs)


def _clear_cache(clear_torchs_cache: Callable[[], None]) -> None:
    _cache.weights.clear()
    clear_torchs_cache()


def install(patches: Patches) -> None:
    patches.wrap(torch, "clear_autocast_cache", _clear_cache)
    patches.on_exit(_cache.weights.clear)
