"""Which of its tensors an operator reads, and which it writes."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from syncbench._sim.device.gpu import gpu
from syncbench._sim.device.placement import tensors_in
from syncbench._sim.rules.forms import Call

_NO_DATA = """
    _efficientzerotensor _nnz _reshape_alias _unsafe_view _wrap_tensor_autograd as_strided_ dense_dim detach_
    empty empty_like empty_permuted empty_strided new_empty new_empty_strided record_stream resize_ resize_as_
    set_ sparse_dim squeeze_ t_ transpose_ unsqueeze_
"""
"""They allocate, or deal in sizes and strides alone: a GPU runs no kernel for them."""
_GATHERS = "_embedding_bag _embedding_bag_forward_only embedding gather index index_select masked_select take"
"""They read only chosen elements of their first argument."""
_SCATTERS = """
    _index_put_impl_ embedding_renorm_ index_add_ index_copy_ index_fill_ index_put_ index_reduce_
    masked_fill_ masked_scatter_ put_ scatter_ scatter_add_ scatter_reduce_
"""
"""They write only chosen elements of their first argument."""
_FILLS = "bernoulli_ copy_ exponential_ fill_ index_put_ _index_put_impl_ normal_ random_ uniform_ zero_"
_ONLY_READ_ON_SOME_RANKS = ("broadcast_", "reduce_")
_RUNNING_STATISTICS = frozenset({"running_mean", "running_var"})


class Operand(NamedTuple):
    tensor: Tensor
    writes: bool
    is_indexed: bool = False
    is_overwritten: bool = False
    """It is written without being read."""


class Footprint:
    """Worked out once for an overload, from its schema and from what that leaves out."""

    def __init__(
        self, qualified_name: str, parameters: Sequence[str], written: set[str], returns_new: bool
    ) -> None:
        namespace, _, name = qualified_name.partition("::")
        is_aten = namespace == "aten"
        self.is_collective = namespace == "c10d" or namespace.startswith("_c10d_")
        self.has_no_kernel = name in _NO_DATA.split() or (is_aten and name.startswith(("is_", "sym_")))
        first = set(parameters[:1])
        if namespace == "c10d" and name.endswith("_") and name not in _ONLY_READ_ON_SOME_RANKS:
            written = written | first
        is_view = is_aten and not (returns_new or written)
        is_only_a_model = is_aten and (name.endswith("_like") or name.startswith("new_"))
        self._written = set() if self.has_no_kernel else written
        self._read = set() if self.has_no_kernel or is_view or is_only_a_model else {*parameters} - written
        self._indexed = first if is_aten and name in (*_GATHERS.split(), *_SCATTERS.split()) else set()
        self._overwritten = (first if name in _FILLS.split() else {"out"}) & self._written
        self._statistics = set() if "backward" in name else _RUNNING_STATISTICS & self._read
        self._used = [name for name in parameters if name in self._read or name in self._written]

    def operands(self, call: Call) -> Iterator[Operand]:
        # Batch norm's schema hides that it updates its running statistics.
        updates = bool(self._statistics) and call["training"] is not False
        for name in self._used:
            value: Any = call[name]
            if isinstance(value, (Tensor, list, tuple)):
                writes = name in self._written or (updates and name in self._statistics)
                for tensor in tensors_in((value,)):
                    yield Operand(tensor, writes, name in self._indexed, name in self._overwritten)

    def report_on_host(self, call: Call) -> None:
        if not any(map(gpu.races.is_pinned, tensors_in((*call.args, *call.kwargs.values())))):
            return
        for tensor, writes, is_indexed, is_overwritten in self.operands(call):
            if not is_overwritten:
                gpu.races.host_uses((tensor,), writes=False, is_indexed=is_indexed)
            if writes:
                gpu.races.host_uses((tensor,), writes=True, is_indexed=is_indexed)
