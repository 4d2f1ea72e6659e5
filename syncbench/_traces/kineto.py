"""Reads the Chrome-format traces that torch.profiler has written since 2020."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import msgspec

from syncbench._errors import UsageError
from syncbench._inputs.content import Progress, text_chunks
from syncbench._inputs.formats import ForeignFileError
from syncbench._inputs.json_stream import JsonStream
from syncbench._model.activity import Stream
from syncbench._traces.tables import (
    UNKNOWN,
    Awaited,
    Memo,
    SpanKind,
    Trace,
    TraceBuilder,
    WorkKind,
    operator_kind,
)

_LARGEST_ID = 2**62
_Id = Annotated[int, msgspec.Meta(ge=-_LARGEST_ID, le=_LARGEST_ID)]
_OTHER_ACCELERATORS = {
    "xpu": "an Intel GPU (XPU)",
    "mtia": "an MTIA accelerator",
    "hpu": "a Gaudi accelerator (HPU)",
    "glow": "a Glow accelerator",
    "privateuse1": "an out-of-tree accelerator (PrivateUse1)",
}
"""By the first word of an event's category. Their waits have other names, so none would be found."""
_HIP_COPY_KINDS = {"1": 1, "2": 2, "3": 3}


class _Arguments(msgspec.Struct, gc=False):
    """The few that matter. Numbers are typed loosely where ROCm writes them as strings."""

    correlation: _Id = UNKNOWN
    sequence: _Id = msgspec.field(name="Sequence number", default=UNKNOWN)
    call_stack: str = msgspec.field(name="Call stack", default="")
    device: Any = None
    stream: Any = None
    bytes: Any = None
    kind: Any = None
    copy_kind: Any = msgspec.field(name="copy kind", default=None)
    source_memory: Any = msgspec.field(name="src kind", default=None)
    target_memory: Any = msgspec.field(name="dst kind", default=None)
    wait_on_stream: Any = None
    wait_on_cuda_event_record_corr_id: Any = None


class _Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = math.nan
    dur: float = 0.0
    args: _Arguments | None = None


_Handler = Callable[[_Event], None]

_NO_ARGUMENTS = _Arguments()
_decode_events = msgspec.json.Decoder(list[_Event], strict=False).decode


def read_kineto(path: Path, max_bytes: int, progress: Progress | None = None) -> Trace:
    """Of the top-level metadata, only the rank and the GPU's name are read: the rest can hold secrets."""
    stream = JsonStream(path, text_chunks(path, max_bytes, progress))
    events = _EventReader()
    metadata: dict[str, Any] = {}
    if stream.peek() == b"[":
        events.read(stream)
    else:
        for key in stream.keys():  # noqa: SIM118
            if key == "traceEvents":
                if stream.peek() != b"[":
                    raise UsageError(f'{path}: it is not a valid trace: its "traceEvents" is not an array')
                events.read(stream)
            elif key in ("distributedInfo", "deviceProperties"):
                metadata[key] = stream.value(msgspec.json.decode)
            else:
                stream.skip()
    stream.require_end()
    if accelerator := events.other_accelerator():
        raise UsageError(
            f"{path}: it is a trace of {accelerator}, and only CUDA's and ROCm's syncs can be read"
        )
    trace = events.builder.build(is_kineto=True)
    if not (len(trace.calls) or len(trace.work) or len(trace.spans)):
        raise ForeignFileError(f"{path}: it is a trace, but holds no events from torch.profiler")
    trace.rank = _rank(metadata.get("distributedInfo"))
    trace.gpu = _gpu_name(metadata.get("deviceProperties"), trace)
    return trace


class _EventReader:
    def __init__(self) -> None:
        self.builder = builder = TraceBuilder()
        self._calls, self._work, self._spans = builder.calls, builder.work, builder.spans
        self._names = builder.names
        self._threads: Memo[tuple[int | str, int | str], int] = Memo(
            lambda ids: builder.threads[tuple(map(str, ids))]
        )  # "7" and 7 are one thread
        self._operators: Memo[str, tuple[int, SpanKind]] = Memo(
            lambda name: (builder.names[name], operator_kind(name))
        )
        handlers: dict[str, _Handler] = {
            "cpu_op": self._add_operator,
            "operator": self._add_operator,
            "user_annotation": self._add_annotation,
            "python_function": self._add_frame,
            "cuda_runtime": self._add_call,
            "cuda_driver": self._add_call,
            "runtime": self._add_call,
            "kernel": lambda event: self._add_work(event, WorkKind.KERNEL),
            "gpu_memcpy": self._add_copy,
            "memcpy": self._add_copy,
            "gpu_memset": lambda event: self._add_work(event, WorkKind.MEMSET),
            "memset": lambda event: self._add_work(event, WorkKind.MEMSET),
            "cuda_sync": self._add_awaited,
        }
        self._handlers: Memo[str, _Handler | None] = Memo(lambda category: handlers.get(category.lower()))

    def read(self, stream: JsonStream) -> None:
        handlers = self._handlers
        for batch in stream.batches(self._decode):
            for event in batch:
                if event.ph == "X" and (handle := handlers[event.cat]):
                    handle(event)

    def other_accelerator(self) -> str | None:
        prefixes = (category.lower().partition("_")[0] for category in self._handlers)
        return next(filter(None, map(_OTHER_ACCELERATORS.get, prefixes)), None)

    def _decode(self, text: bytes) -> list[_Event]:
        try:
            return _decode_events(text)
        except msgspec.ValidationError:
            events = [_salvage(element) for element in msgspec.json.decode(text, type=list[Any])]
        self.builder.unusable_events += events.count(None)
        return [event for event in events if event]

    def _add_call(self, event: _Event) -> None:
        args = event.args or _NO_ARGUMENTS
        self._calls.data += self._calls.pack(
            event.ts,
            event.dur,
            self._threads[event.pid, event.tid],
            self._names[event.name],
            args.correlation,
            0 if args.kind is None else _HIP_COPY_KINDS.get(str(args.kind), 0),
        )

    def _add_operator(self, event: _Event) -> None:
        args = event.args or _NO_ARGUMENTS
        name, kind = self._operators[event.name]
        call_stack = self._names[args.call_stack] if args.call_stack else UNKNOWN
        thread = self._threads[event.pid, event.tid]
        self._spans.data += self._spans.pack(
            event.ts, event.dur, thread, name, kind, args.sequence, call_stack
        )

    def _add_annotation(self, event: _Event) -> None:
        self._add_span(event, SpanKind.ANNOTATION)

    def _add_frame(self, event: _Event) -> None:
        if not event.name.startswith(("<built-in ", "nn.Module: ")):
            self._add_span(event, SpanKind.FRAME)

    def _add_span(self, event: _Event, kind: SpanKind) -> None:
        thread, name = self._threads[event.pid, event.tid], self._names[event.name]
        self._spans.data += self._spans.pack(event.ts, event.dur, thread, name, kind, UNKNOWN, UNKNOWN)

    def _add_copy(self, event: _Event) -> None:
        args = event.args or _NO_ARGUMENTS
        if "->" not in event.name and args.copy_kind:  # torch's CUPTI monitor spells this in the arguments
            route = f"{args.source_memory} -> {args.target_memory}".title()
            event.name = f"Memcpy {args.copy_kind} ({route})"
        self._add_work(event, WorkKind.COPY)

    def _add_work(self, event: _Event, kind: WorkKind) -> None:
        args = event.args or _NO_ARGUMENTS
        self._work.data += self._work.pack(
            event.ts,
            event.dur,
            self._names[event.name],
            kind,
            _number(event.pid if args.device is None else args.device),
            _number(event.tid if args.stream is None else args.stream),
            args.correlation,
            0 if args.bytes is None else max(_number(args.bytes), 0),
        )

    def _add_awaited(self, event: _Event) -> None:
        args = event.args or _NO_ARGUMENTS
        device = _number(event.pid if args.device is None else args.device)
        record = _number(args.wait_on_cuda_event_record_corr_id)
        self.builder.awaited[args.correlation] = Awaited(
            _stream(device, args.stream), _stream(device, args.wait_on_stream), record if record > 0 else None
        )


def _salvage(element: object) -> _Event | None:
    """An event with a field of the wrong type. It is still of use if that is only among its arguments."""
    if not isinstance(element, dict):
        return None
    if element.get("ph") != "X":
        return _Event()
    fields = {key: value for key, value in element.items() if value is not None}
    for attempt in (fields, {**fields, "args": None}):
        try:
            return msgspec.convert(attempt, _Event, strict=False)
        except msgspec.ValidationError:
            continue
    return None


def _number(value: object) -> int:
    """From 7, "7", "0x7" or "stream 7"."""
    if isinstance(value, str):
        try:
            value = int(value.removeprefix("stream"), 0)
        except ValueError:
            return UNKNOWN
    return value if isinstance(value, int) and abs(value) <= _LARGEST_ID else UNKNOWN


def _stream(device: int, value: object) -> Stream | None:
    stream = _number(value)
    return (device, stream) if 0 <= stream < 2**32 - 1 else None  # "none" is -1, signed or not


def _rank(info: object) -> int | None:
    rank = _number(info.get("rank")) if isinstance(info, dict) else UNKNOWN
    return rank if rank >= 0 else None


def _gpu_name(devices: object, trace: Trace) -> str | None:
    if not isinstance(devices, list) or not (len(trace.calls) or len(trace.work)):
        return None
    used = int(trace.work["device"][0]) if len(trace.work) else 0
    named = [device for device in devices if isinstance(device, dict) and isinstance(device.get("name"), str)]
    named.sort(key=lambda device: device.get("id") != used)
    return str(named[0]["name"]) or None if named else None
