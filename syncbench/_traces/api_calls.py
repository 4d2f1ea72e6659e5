"""What each call of the CUDA runtime, the CUDA driver and HIP means for the host, by its name."""

import re

from syncbench._model.activity import Direction, Role

_SUFFIXES = re.compile(r"(?:_v\d+|_ptsz|_ptds|_spt)+$")
"""An API version, or the form for per-thread default streams."""
_PREFIX = re.compile(r"(?:cuda|cu|hip)(?=[A-Z])")
_ROLES: tuple[tuple[str, Role], ...] = (
    (r"StreamSynchronize", "stream_sync"),
    (r"EventSynchronize", "event_sync"),
    (r"(Device|Ctx|Thread)Synchronize", "device_sync"),
    (r"Memcpy\w*Async", "copy"),
    (r"Memcpy(DtoD|Peer|3DPeer)", "launch"),  # between devices, the host goes on even without "Async"
    (r"Memcpy\w*", "blocking_copy"),
    (r"GraphLaunch", "graph_launch"),
    (r"(Ext|Hcc|Drv)?(Module)?Launch\w*|Memset\w*", "launch"),
    (r"EventRecord\w*", "event_record"),
    (r"StreamWaitEvent", "stream_wait"),
    (r"(Mem|Host|MemHost)?(Malloc|Alloc|Free)(Host|Managed)?", "allocation"),
)
_DIRECTIONS: dict[str, Direction] = {
    "HtoD": "upload",
    "HtoA": "upload",
    "HostToDevice": "upload",
    "DtoH": "download",
    "AtoH": "download",
    "DeviceToHost": "download",
    "DtoD": "device",
    "PtoP": "device",
    "DeviceToDevice": "device",
}


def plain_name(name: str) -> str:
    return _SUFFIXES.sub("", name[:100])


def role_of(name: str) -> Role:
    """`name` is plain."""
    prefix = _PREFIX.match(name)
    action = name[prefix.end() :] if prefix else ""
    return next((role for pattern, role in _ROLES if re.fullmatch(pattern, action)), "other")


def is_driver_call(name: str) -> bool:
    return name.startswith("cu") and not name.startswith("cuda")


def direction_in(name: str) -> Direction | None:
    """Of a copy that is named like `Memcpy DtoH (Device -> Pinned)` or `cuMemcpyDtoH`."""
    return next((direction for mark, direction in _DIRECTIONS.items() if mark in name), None)
