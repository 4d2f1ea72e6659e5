"""Why a traced wait waits, judged from the operators around it and from its copy."""

from collections.abc import Sequence

from syncbench._events import Kind
from syncbench._model.activity import Direction

_READS = {"item", "local_scalar_dense", "is_nonzero", "equal", "allclose"}
_SHAPES = {
    "argwhere",
    "bincount",
    "coalesce",
    "embedding_dense_backward",
    "masked_select",
    "nonzero",
    "nonzero_numpy",
    "one_hot",
    "repeat_interleave",
    "to_sparse",
    "unique",
    "unique2",
    "unique_consecutive",
    "unique_dim",
}
_ERROR_CHECKS = {"linalg_check_errors", "multinomial", "normal"}
_COPIES = {"to", "to_copy", "copy"}


def kind_of(operators: Sequence[str], *, has_copy: bool, direction: Direction | None) -> Kind:
    """`operators` are those around the wait. A read that sizes an output is a `shape`."""
    names = {operator.removeprefix("aten::").strip("_") for operator in operators}
    if not has_copy and not names:
        return "explicit"
    if direction == "upload":
        return "upload"
    if names & _ERROR_CHECKS:
        return "error_check"
    if names & _SHAPES:
        return "shape"
    if names & _READS:
        return "read"
    if direction == "download" and (not names or names & _COPIES):
        return "download"
    return "unknown"
