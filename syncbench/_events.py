"""The stream of events that every source emits: the GPU, the simulator and the trace readers.

Plain dataclasses of JSON types, because they cross from a profiled process to ours.
"""

from dataclasses import dataclass, field
from typing import Literal, get_args

Source = Literal["cuda", "sim", "trace"]
Kind = Literal["read", "shape", "error_check", "upload", "download", "explicit", "unknown"]
RaceKind = Literal[
    "download", "upload", "array_write", "stream_write", "stream_read", "reuse", "elapsed_time"
]
"""What the later line of a race does, while the earlier line's work may be pending:

- download: the host reads the target of a `non_blocking` download.
- upload: the host writes the pinned source of a `non_blocking` upload.
- array_write: it took the NumPy array through which such a source was changed, at a line that is not known.
- stream_write: a stream uses a tensor that another one writes.
- stream_read: a stream writes a tensor that another one reads.
- reuse: it writes a new tensor, which may have the memory of a freed one that another stream uses.
- elapsed_time: the host asks for the time of an event.
"""
StepBasis = Literal["marked", "update", "module"]
"""What ends a step: an explicit mark, an optimizer update, or an outermost module call."""
STEP_BASES: tuple[StepBasis, ...] = get_args(StepBasis)
"""The best first."""
Precision = Literal["half", "tf32", "single", "double"]
KernelFamily = Literal[
    "pointwise",
    "strided",
    "transposing",
    "concatenation",
    "gather",
    "reduction",
    "norm",
    "softmax",
    "batch_statistics",
    "batch_norm",
    "pooling",
    "interpolation",
    "generated",
    "product",
    "plain_product",
    "unaligned_product",
    "convolution",
    "grouped_convolution",
    "depthwise",
    "depthwise_channels_last",
    "layout_change",
    "attention",
    "other",
]
"""Kernels whose times follow the same constants. docs/internals/kernel-times.md describes them."""
Operand = tuple[int, int, int]
"""The number of a tensor's storage, its offset there, and its bytes."""
SiteKey = tuple[object, ...]
LoopLines = tuple[str, int, int]
"""A `for` or `while` statement: its file, and its first and last line."""


@dataclass(frozen=True, slots=True)
class Excerpt:
    """A few lines of a source file, without secrets and without the indent that they share."""

    first_line: int
    lines: list[str]


@dataclass(frozen=True, slots=True)
class Location:
    """A line of Python."""

    file: str
    line: int
    function: str
    statement: str = ""
    """The whole statement (a compound one's header) on one line, where the source could be read."""
    repository_path: str | None = None
    """The file's path from the root of its git repository, where it has one."""
    excerpt: Excerpt | None = field(default=None, compare=False)
    """The lines around it. Only a site and its caller have them."""


@dataclass(frozen=True, slots=True)
class Sync:
    """What is known of a wait, apart from when it happened. Repeats of one wait compare equal."""

    kind: Kind
    op: str | None
    site: Location | None
    """None for a trace without stacks."""
    caller: Location | None = None
    stack: tuple[Location, ...] = ()
    """The site and the lines that led to it, innermost first."""
    in_backward: bool = False
    allowed: str | None = None
    """The reason given to the enclosing `allow()`."""
    annotation: str | None = None
    """The enclosing `record_function` or NVTX range of a traced wait."""
    names: str = ""
    """Those in use around the site, if it is a line of the user's."""
    breaks_graph: bool = False
    """`torch.compile` ends a graph at this line too. Only the simulator tells."""
    ran_eagerly: bool = False
    """It is inside a compiled function that the simulator could not trace, so a GPU may not have it."""

    @property
    def file(self) -> str | None:
        return self.site.file if self.site else None

    @property
    def line(self) -> int | None:
        return self.site.line if self.site else None

    @property
    def function(self) -> str | None:
        return self.site.function if self.site else None

    @property
    def key(self) -> SiteKey:
        """Equal to the `key` of the result's site that holds this wait."""
        place = (self.file, self.line, self.function, self.caller, self.annotation)
        return (*place, self.kind, self.op, self.in_backward, self.allowed)


@dataclass(slots=True, kw_only=True)
class BaseEvent:
    rank: int = 0
    thread: int = 0
    stream: int = 0
    host_us: float = 0
    """The program's own host time since the event before, where that was measured and is not negligible."""


@dataclass(slots=True, kw_only=True)
class Launch(BaseEvent):
    """The host queues work on a stream. Its length is given, or follows from its family and sizes."""

    name: str
    family: KernelFamily = "pointwise"
    flops: int = 0
    nbytes: int = 0
    elements: int = 0
    serial_steps: int = 0
    """How much one block has to do in sequence, such as the inner dimension of a product."""
    kernels: int = 1
    """How many launches share this work, as those of a foreach operator do."""
    precision: Precision = "single"
    crosses_bus: bool = False
    """A copy between host and device, so `nbytes` move at the speed of the bus."""
    is_pageable: bool = False
    """The host's side of that copy is not pinned."""
    device_us: float | None = None
    is_batched: bool = False
    """The host call that queued the launch before it, such as a CUDA graph's replay, queued this one too."""
    host_weight: float = 1
    """What it costs the host, in plain elementwise operators. 0 for an operator's further kernels."""
    graph: int = 0
    """The number of the compiled graph's call that holds it. Only then are its operands given."""
    reads: tuple[Operand, ...] = ()
    writes: tuple[Operand, ...] = ()


@dataclass(slots=True, kw_only=True)
class Wait(BaseEvent):
    """The host waits for its stream, for the whole device, or for the recorded event `event`."""

    sync: Sync
    scope: Literal["stream", "device", "event"] = "stream"
    event: int | None = None
    nbytes: int = 0
    """The size of the blocking copy that is part of this wait."""
    is_pinned: bool = False
    """The host's side of that copy is pinned."""
    reads_invented: bool = False
    """What it brings to the host derives from values that `--shapes-only` invented."""
    blocked_us: float | None = None


@dataclass(slots=True, kw_only=True)
class Stall(BaseEvent):
    """A call that may hold the host inside the driver, though it is no sync.

    Of kind "upload", it is a copy of `nbytes`, which is a `Launch` as well.
    Of kind "explicit", it is `empty_cache()`.
    Of kind "unknown", it is work that belongs to a warm-up, and its `op` is a key of `WARM_UP`.
    """

    sync: Sync
    nbytes: int = 0
    changes: str = ""
    """What made that work necessary again."""


LARGEST_QUIET_UPLOAD = 1 << 20
"""The driver takes this many bytes of pageable memory at once, so a longer `non_blocking` upload stalls."""


@dataclass(slots=True, kw_only=True)
class EventRecord(BaseEvent):
    """A CUDA event marks the work queued on a stream so far."""

    event: int


@dataclass(slots=True, kw_only=True)
class StreamWait(BaseEvent):
    """Later work on a stream waits for a recorded event. The host does not."""

    event: int


@dataclass(slots=True, kw_only=True)
class StepBegin(BaseEvent):
    """The work of a step starts. A source may not know this, and then emits only the end."""

    basis: StepBasis


@dataclass(slots=True, kw_only=True)
class StepEnd(BaseEvent):
    basis: StepBasis


@dataclass(slots=True, kw_only=True)
class RaceEvent(BaseEvent):
    """A race, of any kind. Its fields are those of the result's `Race`."""

    kind: RaceKind = "download"
    earlier: Location
    later: Location
    earlier_caller: Location | None = None
    later_caller: Location | None = None


@dataclass(slots=True, kw_only=True)
class Note(BaseEvent):
    """Something that the source could not see or model, in a sentence for the report."""

    text: str
    is_on_times: bool = False
    undercounts: bool = False
    """It tells of syncs that the source normally counts, and here does not."""


Event = Launch | Wait | Stall | EventRecord | StreamWait | StepBegin | StepEnd | RaceEvent | Note
