"""Finds the waits among a trace's calls."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from syncbench._model.activity import Direction, Role
from syncbench._traces.api_calls import direction_in, is_driver_call, plain_name, role_of
from syncbench._traces.tables import UNKNOWN, Memo, Table, Trace, WorkKind, ends

ROLES: tuple[Role, ...] = get_args(Role)

_SCOPES: dict[Role, Literal["stream", "device", "event"]] = {"device_sync": "device", "event_sync": "event"}
_HIP_DIRECTIONS: dict[int, Direction] = {1: "upload", 2: "download", 3: "device"}


@dataclass(slots=True, kw_only=True)
class TracedWait:
    rows: tuple[int, ...]
    """In the trace's calls: the blocking call, after its copy if it has one."""
    role: Role
    """This and the times are the blocking call's."""
    thread: int
    start_us: float
    end_us: float
    blocked_us: float
    direction: Direction | None

    @property
    def scope(self) -> Literal["stream", "device", "event"]:
        return _SCOPES.get(self.role, "stream")

    @property
    def has_copy(self) -> bool:
        return len(self.rows) > 1 or self.role in ("copy", "blocking_copy")


class CallRoles:
    """The role of each of a trace's calls."""

    def __init__(self, trace: Trace) -> None:
        by_name = np.zeros(len(trace.names), np.int8)
        for name in np.flatnonzero(np.bincount(trace.calls["name"])):
            by_name[name] = ROLES.index(role_of(plain_name(trace.names[name])))
        self.codes: NDArray[np.int8] = by_name[trace.calls["name"]]
        # Kineto calls a launch "INVALID" when CUDA is newer than its list of names.
        correlations = trace.calls["correlation"]
        queued_work = np.isin(correlations, trace.work["correlation"]) & (correlations > 0)
        self.codes[queued_work & self.among("other")] = ROLES.index("launch")

    def among(self, *roles: Role) -> NDArray[np.bool_]:
        return np.isin(self.codes, [ROLES.index(role) for role in roles])


def find_waits(trace: Trace, roles: CallRoles) -> list[TracedWait]:
    """In order of time, the profiler's own closing sync included."""
    calls = trace.calls
    copies = _copy_names(trace)
    order = _outermost_by_thread(trace)
    threads = calls["thread"][order]
    is_copy = roles.among("copy")[order]
    follows_copy = np.zeros(len(order), np.bool_)
    follows_copy[1:] = is_copy[:-1] & roles.among("stream_sync")[order][1:] & (threads[1:] == threads[:-1])
    pageable = [correlation for correlation, name in copies.items() if _is_pageable_download(name)]
    blocks = roles.among("stream_sync", "event_sync", "device_sync", "blocking_copy")[order]
    blocks |= is_copy & ~np.roll(follows_copy, -1) & np.isin(calls["correlation"][order], pageable)

    directions = Memo(direction_in)
    waits = []
    for place in np.flatnonzero(blocks).tolist():
        rows = tuple(order[place - 1 if follows_copy[place] else place : place + 1].tolist())
        _, first_us, _, name, correlation, hip_kind = calls[rows[0]].item()
        start_us, last_us, thread, *_ = calls[rows[-1]].item()
        # ROCm names a copy to pinned memory "Device -> Device", so the call's own word comes first.
        direction = _HIP_DIRECTIONS.get(hip_kind) or directions[copies.get(correlation) or trace.names[name]]
        waits.append(
            TracedWait(
                rows=rows,
                role=ROLES[roles.codes[rows[-1]]],
                thread=thread,
                start_us=start_us,
                end_us=start_us + last_us,
                blocked_us=last_us + (first_us if len(rows) > 1 else 0.0),
                direction=direction,
            )
        )
    return sorted(waits, key=lambda wait: wait.start_us)


def find_allocations(trace: Trace, roles: CallRoles) -> list[TracedWait]:
    """The calls that take memory from the driver or give it back, in order of time."""
    is_allocation = roles.among("allocation")
    if not is_allocation.any():
        return []
    order = _outermost_by_thread(trace)
    calls = []
    for row in np.sort(order[is_allocation[order]]).tolist():
        start_us, length_us, thread, *_ = trace.calls[row].item()
        calls.append(
            TracedWait(
                rows=(row,),
                role="allocation",
                thread=thread,
                start_us=start_us,
                end_us=start_us + length_us,
                blocked_us=length_us,
                direction=None,
            )
        )
    return calls


def last_unfollowed_device_sync(trace: Trace, roles: CallRoles, waits: list[TracedWait]) -> TracedWait | None:
    """How the profiler's closing sync looks in a trace without stacks."""
    last = next((wait for wait in reversed(waits) if wait.role == "device_sync"), None)
    launches = trace.calls["start"][roles.among("launch", "graph_launch", "copy", "blocking_copy")]
    return last if last and not (len(launches) and launches[-1] > last.start_us) else None


def _copy_names(trace: Trace) -> dict[int, str]:
    """By correlation."""
    copies: Table = trace.work[(trace.work["kind"] == WorkKind.COPY) & (trace.work["correlation"] != UNKNOWN)]
    names = (trace.names[name] for name in copies["name"].tolist())
    return dict(zip(copies["correlation"].tolist(), names, strict=True))


def _is_pageable_download(name: str) -> bool:
    return "Pageable" in name and direction_in(name) == "download"


def _outermost_by_thread(trace: Trace) -> NDArray[np.intp]:
    """Each thread's calls in order, without a second record of one call: its driver's, or a duplicate."""
    calls = trace.calls
    # Times tie when they are whole microseconds. Correlations rise with each call, and settle that.
    longest_first = np.where(calls["correlation"] > 0, -calls["duration"], calls["duration"])
    order = np.lexsort((longest_first, calls["correlation"], calls["start"], calls["thread"]))
    del longest_first
    is_driver = np.array([is_driver_call(name) for name in trace.names], np.bool_)[calls["name"][order]]
    # The runtime call, if any, that came last before each call.
    runtime = order[np.maximum.accumulate(np.where(is_driver, 0, np.arange(len(order))))]
    stops = ends(calls)
    is_inner = is_driver & (runtime != order) & (calls["thread"][runtime] == calls["thread"][order])
    is_inner &= (calls["start"][order] < stops[runtime]) & (stops[order] <= stops[runtime])
    correlations = calls["correlation"][order]
    is_inner[1:] |= (
        (correlations[1:] == correlations[:-1])
        & (correlations[1:] > 0)
        & (calls["thread"][order[1:]] == calls["thread"][order[:-1]])
        & (calls["start"][order[1:]] < stops[order[:-1]])
    )
    return np.compress(~is_inner, order)
