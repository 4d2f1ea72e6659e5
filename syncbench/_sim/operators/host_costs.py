"""What an operator costs the host, in plain elementwise operators. benchmarks/host_costs.py measures it."""

from collections.abc import Sequence
from typing import Any

from syncbench._events import Launch

_WEIGHTS = {
    "cat copy_ mean sum": 1.3,
    "_fused_rms_norm embedding index native_layer_norm native_layer_norm_backward": 2,
    "addmm baddbmm bmm mm native_batch_norm_backward": 3,
    "_cudnn_rnn convolution convolution_backward native_batch_norm scaled_dot_product_attention": 5,
}
"""Between what the stub runtime takes, with no library, and what traces show, with the profiler. Else 1."""
_FOREACH_TENSOR = 0.035
"""What each tensor in the lists of a foreach operator or a fused optimizer adds."""
_BY_NAME = {f"aten::{name}": weight for names, weight in _WEIGHTS.items() for name in names.split()}


def charge(kernels: Sequence[Launch], args: Sequence[Any]) -> None:
    """The first of an operator's kernels bears its cost."""
    for kernel in kernels[1:]:
        kernel.host_weight = 0
    if kernels:
        kernels[0].host_weight = max(_BY_NAME.get(kernel.name, 1) for kernel in kernels)
        if kernels[0].name.startswith(("aten::_foreach_", "aten::_fused_", "aten::_amp_foreach_")):
            kernels[0].host_weight += _FOREACH_TENSOR * sum(len(arg) for arg in args if isinstance(arg, list))
