"""Sparse tensors, whose number of entries the host must know."""

import torch

from syncbench._sim.rules.forms import Call, Cautions, Rule, Waits

_COMPRESS = "_to_sparse_csr _to_sparse_csc _to_sparse_bsr _to_sparse_bsc"
_COALESCE_WAITS = 5


def _is_dense(call: Call) -> bool:
    return bool(call["self"].layout == torch.strided)


def _coalesces(call: Call) -> bool:
    tensor = call["self"]
    return bool(tensor.is_sparse and not tensor.is_coalesced() and tensor._nnz() > 1)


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
    Cautions(
        f"_to_sparse {_COMPRESS} _sparse_coo_tensor_with_dims_and_tensors sparse_compressed_tensor",
        "The program has sparse tensors on the device. The syncs of making and coalescing them are "
        "predicted, but not those inside other sparse operators.",
    ),
)
