"""Linear algebra. Waits inside cuSOLVER and cuBLAS themselves are unknown, and not counted."""

import bisect
import math
from typing import Any

import torch
from torch import Tensor

from syncbench._releases import Releases
from syncbench._sim.rules.forms import Call, Computes, Hides, Rule, Waits

_LU = "linalg_lu_factor_ex linalg_lu linalg_inv_ex _linalg_solve_ex _linalg_det _linalg_slogdet"

# matrix_exp picks a polynomial of degree 1, 2, 4, 8, 12 or 18 by the norm (Bader, Blanes and Casas, 2019).
_SINGLE_NORM_LIMITS = (1.1921e-07, 5.9789e-04, 5.1166e-02, 5.8005e-01, 1.4617)
_DOUBLE_NORM_LIMITS = (2.2204e-16, 2.5810e-08, 3.3972e-04, 4.9912e-02, 2.9962e-01)
_WAITS_BY_POLYNOMIAL = (2, 2, 4, 6, 3, 6)
_WAITS_FOR_BATCH = 3


def _matrices(call: Call) -> Tensor:
    matrices: Tensor = call.args[0]
    return matrices


def _batch_size(matrices: Tensor) -> int:
    return math.prod(matrices.shape[:-2])


def _has_matrices(call: Call) -> bool:
    return _matrices(call).dim() >= 2 and _matrices(call).numel() > 0


def _magma_lu_waits(call: Call) -> int:
    """cuSOLVER takes one square matrix and cuBLAS a batch of small ones. MAGMA takes the rest."""
    *_, rows, columns = _matrices(call).shape
    batch = _batch_size(_matrices(call))
    if rows != columns:
        return 3
    if batch == 1 or rows <= 16 or (batch <= 16 and rows <= 128):
        return 0
    return 2 if rows <= 32 else 3


def _matrix_exp_waits(call: Call) -> int:
    matrices = _matrices(call)
    if matrices.size(-1) == 1:
        return 0
    if _batch_size(matrices) > 1:
        return _WAITS_FOR_BATCH
    limits = _DOUBLE_NORM_LIMITS if matrices.real.dtype == torch.float64 else _SINGLE_NORM_LIMITS
    return _WAITS_BY_POLYNOMIAL[bisect.bisect_left(limits, float(matrices.abs().sum(-2).max()))]


def _svd_with_any_driver(call: Call) -> Any:
    return torch.ops.aten._linalg_svd(call["A"], call["full_matrices"], call["compute_uv"])


RULES: tuple[Rule, ...] = (
    Waits(
        "_linalg_check_errors linalg_lstsq linalg_eig _linalg_eigvals linalg_eigvals.out",
        "error_check",
        why="The solver's status is read, to raise on failure.",
    ),
    Hides("_linalg_check_errors linalg_lstsq", why="Its one read is counted for the whole."),
    Waits(
        "linalg_inv_ex linalg_cholesky_ex linalg_lu_factor_ex linalg_ldl_factor_ex _linalg_solve_ex",
        "error_check",
        when=lambda call: call["check_errors"],
        why="The solver's status is read on request.",
    ),
    Waits(
        "_linalg_svd _linalg_eigh linalg_polar linalg_matrix_sqrth cholesky",
        "error_check",
        when=_has_matrices,
        why="The solver's status is read, to raise on failure, unless there is nothing to solve.",
    ),
    Waits(
        "_linalg_svd linalg_polar",
        "error_check",
        when=lambda call: _has_matrices(call) and call["driver"] != "gesvd",
        why="The host looks for matrices on which the fast driver failed.",
    ),
    Computes(
        "_linalg_svd.default",
        by=_svd_with_any_driver,
        when=lambda call: call["driver"] is not None,
        why="Only CUDA has a choice of drivers.",
    ),
    Waits("linalg_eig", "error_check", why="The input must be finite."),
    Waits(
        "linalg_eig _linalg_eigvals linalg_eigvals.out",
        "read",
        when=lambda call: not _matrices(call).is_complex(),
        why="The host asks whether a real matrix has complex eigenvalues.",
    ),
    Waits(
        _LU,
        "explicit",
        when=_has_matrices,
        times=_magma_lu_waits,
        releases=Releases(until="2.14"),
        why="MAGMA has a queue of its own, which is fenced as it is made, used and freed.",
    ),
    Waits(
        "_cholesky_solve_helper cholesky_inverse",
        "explicit",
        when=lambda call: _has_matrices(call) and _batch_size(_matrices(call)) > 1,
        releases=Releases(until="2.11"),
        why="MAGMA takes a batch, and its queue is fenced.",
    ),
    Waits(
        "linalg_ldl_factor_ex",
        "explicit",
        when=lambda call: _has_matrices(call) and call["hermitian"] and _matrices(call).is_complex(),
        releases=Releases(until="2.14"),
        times=lambda call: 5 * _batch_size(_matrices(call)) + 2,
        why="MAGMA factors each matrix partly on the host, and its pivots and status are uploaded.",
    ),
    Waits(
        "linalg_ldl_solve",
        "explicit",
        when=lambda call: _has_matrices(call) and call["B"].numel(),
        why="The device is drained before cuSOLVER gets its host workspace.",
    ),
    Waits(
        "linalg_matrix_exp",
        "upload",
        when=_has_matrices,
        times=_matrix_exp_waits,
        why="The host picks a polynomial and a number of squarings, and uploads the coefficients.",
    ),
)
