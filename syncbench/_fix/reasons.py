"""Why a site is left, where no rewrite has given a reason of its own."""

from syncbench._advice.switches import switches_for
from syncbench._record.result import Site

PUT_OFF = "this is the read that an edit has put off until the value is needed"
UNPROVED = "it is not proved"
UNREADABLE = "its file cannot be parsed and written back byte for byte"


def not_tried(site: Site) -> str | None:
    """None for a site that is worth an edit."""
    if site.allowed:
        return "`allow()` accepts it"
    if not (site.per_step or site.paces or "periodic" in site.phases):
        return "it is in no loop"
    return None


def no_rewrite(site: Site) -> str:
    if not site.repository_path:
        if offers := switches_for(site):
            return f"it is in {offers[0].library}, which has a switch for it"
        return "it is in a library, outside this repository"
    if site.in_backward:
        return "it waits in the backward pass of an operator, which no rewrite replaces"
    return {
        "read": "the host uses the value, in a way that no rewrite can move to the device",
        "download": "the host uses the values, in a way that no rewrite can move to the device",
        "shape": "the size of the result depends on the data, and no rewrite knows a form of fixed size",
        "explicit": "the code asks to wait, and only its author knows what for",
    }.get(site.kind, "no rewrite fits this statement")
