"""The rewrites. Where the edits of two touch the same code, the earlier one goes first."""

from collections.abc import Callable

from syncbench._events import Kind
from syncbench._fix.rewrite import Rewrite
from syncbench._fix.rewrites import (
    arithmetic,
    batches,
    branches,
    conditions,
    constants,
    error_checks,
    indices,
    loops,
    masks,
    scaler,
    sizes,
    switches,
    totals,
    uploads,
    writes,
)
from syncbench._record.result import Site


def _own(*kinds: Kind) -> Callable[[Site], bool]:
    """Sites of these kinds in the statement itself, and not in a library that it calls."""
    return lambda site: site.kind in kinds and site.repository_path is not None


_UPLOADS, _READS = _own("upload"), _own("read", "download")

REWRITES = (
    Rewrite("constant", _UPLOADS, constants.made_on_device),
    Rewrite("constant", _UPLOADS, constants.from_python_data),
    Rewrite("constant", _UPLOADS, constants.beside_the_condition),
    Rewrite("number by index", _UPLOADS, writes.filled_on_device),
    Rewrite("list index", _UPLOADS, indices.uploaded_first),
    Rewrite("upload", _UPLOADS, uploads.non_blocking),
    Rewrite("masked reduction", _own("shape"), masks.with_where),
    Rewrite("row under a mask", _own("shape"), writes.row_under_mask),
    Rewrite("bincount", _own("shape", "error_check"), sizes.bincount),
    Rewrite("repeat_interleave", _own("shape", "error_check"), sizes.repeat_interleave),
    Rewrite("bound", _READS, arithmetic.clamped),
    Rewrite("round trip", _READS, arithmetic.kept_on_device),
    Rewrite("running total", _READS, totals.added_on_device),
    Rewrite("collected values", _READS, totals.collected_on_device),
    Rewrite("flag first", _READS, conditions.flag_first),
    Rewrite("assertion", _READS, error_checks.asserted_on_device),
    Rewrite("conditional fill", _READS, writes.filled_if),
    Rewrite("filter", _READS, branches.with_where),
    Rewrite("reads as one", _READS, conditions.read_once),
    Rewrite("reads as one", _READS, batches.items_of_a_new_tensor),
    Rewrite("reads as one", _READS, loops.read_ahead),
    Rewrite("reads as one", _READS, batches.neighbours_across_calls),
    Rewrite("reads as one", _READS, batches.neighbours),
    Rewrite("fused optimizer", scaler.is_overflow_check, scaler.fused),
    Rewrite("error check", _own("error_check"), error_checks.with_status),
    Rewrite("error check", error_checks.is_in_normal_sample, error_checks.reparameterized),
    Rewrite("library switch", switches.has_switch, switches.switched),
)
