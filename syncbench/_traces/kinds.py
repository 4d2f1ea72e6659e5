"""Why a traced wait waits, judged from the operators around it and from its copy."""

from collections.abc import Sequence

from syncbench._events import Kind
from syncbench._model.activity import Direction
from syncbench._record import operators as table

_COPIES = {"to", "to_copy", "copy"}


def kind_of(operators: Sequence[str], *, has_copy: bool, direction: Direction | None) -> Kind:
    """`operators` are those around the wait."""
    if not has_copy and not operators:
        return "explicit"
    if direction == "upload":
        return "upload"
    kind = table.kind_of(operators)
    is_copied = not operators or not _COPIES.isdisjoint(map(table.plain_name, operators))
    return "download" if kind == "unknown" and direction == "download" and is_copied else kind
