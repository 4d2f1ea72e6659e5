"""Sparse tensors, whose number of entries the host must know."""

import torch
from torch import Tensor

from syncbench._releases import Releases
from syncbench._sim.rules.forms import Call, Cautions, Rule, Waits, WaitsIfSparse

_COMPRESS = "_to_sparse_csr _to_sparse_csc _to_sparse_bsr _to_sparse_bsc"
_COALESCE_WAITS = 5
_SORTS_FIRST = "A sparse factor is coalesced or converted first, and that waits."


def _is_dense(call: Call) -> bool:
    return bool(call["self"].layout == torch.strided)


def _needs_coalescing(tensor: Tensor) -> bool:
    return tensor.is_sparse and not tensor.is_coalesced() and tensor._nnz() > 1


def _coalesces(call: Call) -> bool:
    return _needs_coalescing(call["self"])


def _product_waits(call: Call) -> int:
    """cuSPARSE wants sorted rows on the left. A sparse factor on the right is transposed to get there."""
    left, right = [each for each in call.args if isinstance(each, Tensor)][-2:]
    if left.layout != torch.strided:
        unsorted = sum(map(_needs_coalescing, (left, right)))
        return _COALESCE_WAITS * unsorted + (left.layout == torch.sparse_csc)
    if right.is_sparse:
        return _COALESCE_WAITS * (right._nnz() > 1)
    return int(right.layout == torch.sparse_csr)


RULES: tuple[Rule, ...] = (
    Waits(f"_to_sparse {_COMPRESS}", "shape", when=_is_dense, why="The number of entries is read."),
    Waits(_COMPRESS, "shape", when=_is_dense, why="Rows and columns are found apart from the values."),
    Waits(
        "_to_sparse.sparse_dim",
        "shape",
        when=lambda call: _is_dense(call) and call["sparse_dim"] < call["self"].dim() and call["self"].any(),
        times=3,
        why="The leading parts of the indices are made unique.",
    ),
    Waits(
        f"_coalesce _sparse_softmax {_COMPRESS}",
        "shape",
        when=_coalesces,
        times=_COALESCE_WAITS,
        why="Thrust sorts and merges the indices, and each of its algorithms ends in a wait.",
    ),
    Waits(
        "sparse_coo_tensor.indices",
        "shape",
        when=lambda call: call["indices"].numel(),
        times=2,
        why="With no size given, the smallest and the largest indices are fetched.",
    ),
    WaitsIfSparse("mm addmm addmm_ mv bmm", "shape", times=_product_waits, why=_SORTS_FIRST),
    Waits("_sparse_addmm _sparse_sparse_matmul hspmm", "shape", times=_product_waits, why=_SORTS_FIRST),
    Waits("_sparse_sparse_matmul", "shape", times=2, why="Thrust copies the product's rows and columns."),
    Waits("hspmm", "shape", why="Thrust numbers the rows."),
    WaitsIfSparse(
        "bmm",
        "download",
        when=lambda call: call["self"].is_sparse,
        why="The host finds where each matrix of the batch ends.",
    ),
    WaitsIfSparse(
        "bmm",
        "explicit",
        when=lambda call: call["self"].is_sparse,
        releases=Releases(until="2.11"),
        why="That release waits once more for each call, whatever the batch's size.",
    ),
    Cautions(
        f"_to_sparse {_COMPRESS} _sparse_coo_tensor_with_dims_and_tensors sparse_compressed_tensor",
        "The program has sparse tensors on the device. The syncs of making, coalescing and "
        "multiplying them are predicted, but not those inside other sparse operators.",
    ),
)
