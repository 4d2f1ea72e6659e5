"""The rewrites. Where two fit one node, the earlier one is used."""

from collections.abc import Callable

from syncbench._events import Kind
from syncbench._fix.rewrite import Rewrite
from syncbench._fix.rewrites import (
    branches,
    constants,
    error_checks,
    indices,
    masks,
    numbers,
    scaler,
    sizes,
    totals,
    uploads,
)
from syncbench._record.result import Site


def _own(*kinds: Kind) -> Callable[[Site], bool]:
    """Sites of these kinds in the statement itself, and not in a library that it calls."""
    return lambda site: site.kind in kinds and site.repository_path is not None


REWRITES = (
    Rewrite("constant", _own("upload"), constants.made_on_device),
    Rewrite("constant", _own("upload"), constants.from_python_data),
    Rewrite("constant", _own("upload"), constants.beside_the_condition),
    Rewrite("number by index", _own("upload"), numbers.filled_on_device),
    Rewrite("list index", _own("upload"), indices.uploaded_first),
    Rewrite("upload", _own("upload"), uploads.non_blocking),
    Rewrite("masked reduction", _own("shape"), masks.with_where),
    Rewrite("running total", _own("read", "download"), totals.added_on_device),
    Rewrite("collected values", _own("read", "download"), totals.collected_on_device),
    Rewrite("filter", _own("read"), branches.with_where),
    Rewrite("fused optimizer", scaler.is_overflow_check, scaler.fused),
    Rewrite("bincount", _own("shape", "error_check"), sizes.bincount),
    Rewrite("repeat_interleave", _own("shape", "error_check"), sizes.repeat_interleave),
    Rewrite("error check", _own("error_check"), error_checks.suggest),
)
