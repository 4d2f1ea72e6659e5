"""Stand-ins for the operators that have only a CUDA kernel, and that ordinary models reach."""

from collections.abc import Callable

from torch import Tensor

from syncbench._sim.rules.forms import Call, Computes, Rule
from syncbench._sim.rules.kernels import attention, batch_norm

_PRODUCTS = "mm addmm bmm baddbmm"
_SYNC_BATCH_NORM = "SyncBatchNorm is made of these."
_FUSED_ATTENTION = "`varlen_attn`, jagged tensors and context parallelism call the fused kernels by name."


def _product_in_fp32(call: Call) -> Tensor:
    *addend, left, right = (value.float() for value in call.args if isinstance(value, Tensor))
    product: Tensor = left @ right
    if addend and call["beta"]:  # a beta of 0 ignores even NaN
        product = call["beta"] * addend[0] + call["alpha"] * product
    elif addend:
        product *= call["alpha"]
    return product.to(call["out_dtype"])


def _into_out(compute: Callable[[Call], Tensor]) -> Callable[[Call], Tensor]:
    def write(call: Call) -> Tensor:
        result = compute(call)
        out: Tensor = call["out"]
        return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)

    return write


RULES: tuple[Rule, ...] = (
    *(
        Computes(
            " ".join(f"{name}.{overload}" for name in _PRODUCTS.split()),
            by=compute,
            why="Only CUDA has a choice of the result's type.",
        )
        for overload, compute in (("dtype", _product_in_fp32), ("dtype_out", _into_out(_product_in_fp32)))
    ),
    Computes("batch_norm_stats.default", by=batch_norm.statistics, why=_SYNC_BATCH_NORM),
    Computes(
        "batch_norm_gather_stats.default batch_norm_gather_stats_with_counts.default",
        by=batch_norm.gathered_statistics,
        why=_SYNC_BATCH_NORM,
    ),
    Computes("batch_norm_elemt.default", by=batch_norm.normalized, why=_SYNC_BATCH_NORM),
    Computes("batch_norm_elemt.out", by=_into_out(batch_norm.normalized), why=_SYNC_BATCH_NORM),
    Computes("batch_norm_backward_reduce.default", by=batch_norm.gradient_sums, why=_SYNC_BATCH_NORM),
    Computes("batch_norm_backward_elemt.default", by=batch_norm.input_gradient, why=_SYNC_BATCH_NORM),
    Computes(
        "_flash_attention_forward.default _scaled_dot_product_flash_attention.default",
        by=attention.flash,
        why=_FUSED_ATTENTION,
    ),
    Computes(
        "_flash_attention_forward_no_dropout_inplace", by=attention.flash_in_place, why=_FUSED_ATTENTION
    ),
    Computes(
        "_flash_attention_backward _scaled_dot_product_flash_attention_backward",
        by=attention.flash_backward,
        why=_FUSED_ATTENTION,
    ),
    Computes(
        "_efficient_attention_forward _scaled_dot_product_efficient_attention",
        by=attention.efficient,
        why=_FUSED_ATTENTION,
    ),
    Computes(
        "_efficient_attention_backward _scaled_dot_product_efficient_attention_backward",
        by=attention.efficient_backward,
        why=_FUSED_ATTENTION,
    ),
)
