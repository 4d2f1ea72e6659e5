"""What each kind of race is called, and how it is mended."""

from typing import NamedTuple


class Wording(NamedTuple):
    title: str
    earlier: str
    """Leads to the earlier line, as in "uploaded at train.py:7"."""
    fault: str
    """What the later line does, around the earlier line's `{}`."""
    remedy: str


_WAIT_BEFORE_REFILLING = (
    "a `non_blocking` upload reads its pinned source later, so on a GPU it can send what the host wrote "
    "since. Record an event after the upload and call `event.synchronize()` before refilling the buffer, "
    "or pin a fresh tensor each time."
)
WORDING: dict[str, Wording] = {
    "download": Wording(
        "download read too early",
        "downloaded at",
        "reads the non_blocking download of {} too early",
        "a `non_blocking` download was read with no wait in between, so on a GPU the value can be stale. "
        "Record an event after the copy, and call `event.synchronize()` before reading.",
    ),
    "upload": Wording(
        "pinned buffer refilled too early",
        "uploaded at",
        "writes a pinned buffer while its non_blocking upload at {} may be pending",
        _WAIT_BEFORE_REFILLING,
    ),
    "array_write": Wording(
        "pinned buffer refilled too early, through this array",
        "uploaded at",
        "takes an array of a pinned buffer that changed while its non_blocking upload at {} was pending",
        _WAIT_BEFORE_REFILLING,
    ),
    "stream_write": Wording(
        "used while another stream may write",
        "written on another stream at",
        "uses a tensor that another stream may still be writing at {}",
        "streams run side by side, so on a GPU a tensor can be used before another stream has written it. "
        "Have the stream that uses it call `wait_stream()` on the one that writes it, or wait for an event.",
    ),
    "stream_read": Wording(
        "written while another stream may read",
        "read on another stream at",
        "writes a tensor that another stream may still be reading at {}",
        "streams run side by side, so on a GPU a tensor can be overwritten before another stream has read "
        "it. Have the stream that writes it call `wait_stream()` on the one that reads it.",
    ),
    "reuse": Wording(
        "takes memory that another stream may use",
        "freed while in use at",
        "may get the memory of a freed tensor that another stream is still using at {}",
        "the allocator hands a freed tensor's memory out again at once, on the stream that made the tensor. "
        "Call `tensor.record_stream(stream)` for each other stream that uses it, or have the stream that "
        "made it call `wait_stream()` on those before it is freed.",
    ),
    "elapsed_time": Wording(
        "event timed too early",
        "recorded at",
        "asks for the time of an event that may still be pending at {}",
        "`elapsed_time()` does not wait, so on a GPU it raises unless both events are over. Call "
        "`end.synchronize()` first, or keep the events and read their times after a later wait.",
    ),
}


def sentence(kind: str, earlier: str, later: str) -> str:
    return f"{later} {WORDING[kind].fault.format(earlier)}."
