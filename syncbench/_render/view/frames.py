"""Whose code a site is in, and which of the frames that led to it tells a reader why."""

import re
from collections import Counter
from collections.abc import Sequence

from syncbench._advice import call_paths
from syncbench._events import Location
from syncbench._record.result import Site

_PLUMBING_FILES = re.compile(
    r"(^|[/_])util(s|ities)[/.]|^contextlib\.py|^functools\.py|^torchmetrics/metric\.py"
    r"|^torch/(nn/modules/module|amp/autocast_mode)\.py"
)
_PLUMBING_FUNCTIONS = re.compile(r"wrap|decorat|^inner$|^__call__$|^<lambda>$")
_MODULE_TO = "torch/nn/modules/module.py", "_apply"
_CHECKPOINT_FILES = ("torch/serialization.py", "safetensors/", "torch/distributed/checkpoint/")
_SHARE_THAT_MATTERS = 0.1


def users_line(site: Site) -> Location | None:
    """The line of the user's that led to a site in a library. None for a site of their own."""
    caller = site.caller
    return caller if caller and (caller.file, caller.line) != (site.file, site.line) else None


def library(site: Site) -> str | None:
    """The installed package that holds the site."""
    if site.file and (users_line(site) or site.file.startswith("torch/")):
        return site.file.partition("/")[0].removesuffix(".py")
    return None


def explanations(sites: Sequence[Site]) -> list[tuple[Location, int]]:
    """The frames that explain most of the syncs, each with its count, the commonest first."""
    counts = Counter[Location]()
    for site in sites:
        for stack, count in call_paths(site) if library(site) else ():
            if frame := _explaining_frame(site, stack):
                counts[frame] += count
    enough = _SHARE_THAT_MATTERS * sum(site.count for site in sites)
    return [(frame, count) for frame, count in counts.most_common(3) if count >= enough]


def _explaining_frame(site: Site, stack: Sequence[Location]) -> Location | None:
    """The innermost one, short of the user's line, that neither only passes the call on nor is beside it."""
    for frame in stack[1:]:
        if site.caller and (frame.file, frame.line) == (site.caller.file, site.caller.line):
            break
        is_plumbing = _PLUMBING_FILES.search(frame.file) or _PLUMBING_FUNCTIONS.search(frame.function)
        if not _is_beside(frame, site) and not is_plumbing:
            return frame
    return None


def _is_beside(frame: Location, site: Site) -> bool:
    """Libraries often split one job between two files of one name, such as a class and its functions."""
    return frame.file.rpartition("/")[2] == (site.file or "").rpartition("/")[2]


def moves_weights(site: Site) -> bool:
    """Whether it is a copy made by `Module.to` and its like, or to save or load a checkpoint."""
    is_copy = site.kind in ("upload", "download")
    return any(
        (frame.file.startswith("torch/") and frame.function in ("state_dict", "load_state_dict"))
        or (
            is_copy
            and ((frame.file, frame.function) == _MODULE_TO or frame.file.startswith(_CHECKPOINT_FILES))
        )
        for frame in site.stack
    )


def recurs(site: Site) -> bool:
    """Whether it syncs again and again as the program goes on, and for more than a checkpoint."""
    if site.per_step or not site.phases:
        return True
    is_in_a_loop = any(pace.count > pace.warm_up for pace in site.paces)
    return (is_in_a_loop or "periodic" in site.phases) and not moves_weights(site)


def is_routine(site: Site) -> bool:
    """Whether it is a copy that every program makes: of weights, or of anything before or after its loop."""
    return (site.kind in ("upload", "download") or moves_weights(site)) and not recurs(site)
