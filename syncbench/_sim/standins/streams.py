"""Stand-ins for CUDA's streams and events. All work is done at once, so they only keep track of order."""

import itertools
import time
from typing import Any, Self

import torch

from syncbench._events import EventRecord, StreamWait
from syncbench._sim.device.blocks import Work
from syncbench._sim.device.gpu import gpu
from syncbench._sim.device.placement import HOST
from syncbench._sim.device.stream_order import Clock

TIMES_NOTE = (
    "Times that the program measures or prints are those of the CPU under the simulator, not GPU times."
)
CUDA_DEVICE_TYPE = 1
_HostStream = torch.Stream
_HostEvent = torch.Event
_stream_ids = itertools.cycle(range(1, 33))  # torch too hands out a pool of 32 in turn
_event_ids = itertools.count(1)


def _index(device: Any) -> int:
    index = gpu.placement_named("cuda" if device is None or device == -1 else device)
    if index == HOST:
        raise ValueError(f"Expected a cuda device, but got: {device}")
    return index


class Stream(_HostStream):
    """Stands in for `torch.cuda.Stream`. It inherits only so that torch's argument parser accepts it."""

    device: torch.device = None  # type: ignore[assignment]  # these shadow the read-only ones of the base
    device_index = stream_id = 0
    device_type = CUDA_DEVICE_TYPE

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        return super().__new__(cls, "cpu")

    def __init__(self, device: Any = None, priority: int = 0, **identity: int) -> None:
        self.device_index = _index(identity.get("device_index", device))
        self.device = torch.device("cuda", self.device_index)
        self.stream_id = identity["stream_id"] if "stream_id" in identity else next(_stream_ids)
        self.cuda_stream = self.stream_id
        if self.stream_id:
            gpu.watch_streams()
        self.priority = priority
        self._entered: list[torch.cuda.StreamContext] = []

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def record_event(self, event: Any = None) -> Any:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Any) -> None:
        event.wait(self)

    def wait_stream(self, stream: Any) -> None:
        self.wait_event(stream.record_event())

    def query(self) -> bool:
        if gpu.capture:
            gpu.capture.check_wait("stream", self.stream_id)
        gpu.races.finished(gpu.races.order.clock(self.stream_id))
        return True

    def synchronize(self) -> None:
        gpu.synchronize_stream(self.stream_id)

    def is_capturing(self) -> bool:
        return gpu.is_capturing(self.stream_id)

    def __enter__(self) -> Self:
        self._entered.append(torch.cuda.stream(self))  # type: ignore[arg-type]
        self._entered[-1].__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._entered.pop().__exit__(*exception)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and (self.device, self.stream_id) == (other.device, other.stream_id)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.device, self.stream_id))

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.stream_id:#x}>"


class ExternalStream(Stream):
    """The handle of one of our streams is its id, so a stream that is wrapped again keeps its order."""

    def __init__(self, stream_ptr: int, device: Any = None) -> None:
        super().__init__(device, stream_id=stream_ptr)


class Event:
    """Stands in for `torch.cuda.Event`."""

    def __init__(
        self,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> None:
        self.device: torch.device | None = None
        self.cuda_event = self.event_id = 0
        self._enable_timing = enable_timing
        self._clock: Clock = {}
        self._recorded_at = 0.0
        self._record: tuple[int, Work] | None = None

    def record(self, stream: Any = None) -> None:
        stream = stream or torch.cuda.current_stream()
        self.device = stream.device
        self.cuda_event = self.event_id = self.event_id or next(_event_ids)
        self._clock = gpu.races.order.clock(stream.stream_id)
        self._recorded_at = time.perf_counter()
        if self._enable_timing:
            self._record = gpu.races.timed_event(stream.stream_id, self._clock)
        if gpu.capture:
            gpu.capture.record_event(self.event_id, stream.stream_id)
        if gpu.session.wants_launches and not gpu.is_capturing(stream.stream_id):
            gpu.session.emit(EventRecord(event=self.event_id, stream=stream.stream_id))

    def wait(self, stream: Any = None) -> None:
        stream_id = stream.stream_id if stream else gpu.stream
        gpu.races.order.hold(stream_id, self._clock)
        if gpu.capture:
            gpu.capture.wait_for_event(self.event_id, stream_id)
        if self.event_id and gpu.session.wants_launches and not gpu.is_capturing(stream_id):
            gpu.session.emit(StreamWait(event=self.event_id, stream=stream_id))

    def query(self) -> bool:
        if gpu.capture and self.event_id:
            gpu.capture.check_wait("event", event=self.event_id)
        gpu.races.finished(self._clock)
        return True

    def synchronize(self) -> None:
        if self.event_id:  # torch does not ask CUDA about an event that was never recorded
            gpu.races.finished(self._clock)
            gpu.synchronize_event(self.event_id)

    def elapsed_time(self, end_event: "Event") -> float:
        if not (self._enable_timing and end_event._enable_timing):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if not (self._record and end_event._record):
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        gpu.races.host_times(end_event._record, self._record)
        gpu.caution(TIMES_NOTE, is_on_times=True)
        return (end_event._recorded_at - self._recorded_at) * 1000


def _is_for_host(device: Any) -> bool:
    return not gpu.is_on or (device is not None and gpu.placement_named(device) == HOST)


class _AnyStream(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 3:
            args, kwargs = (), dict(zip(("stream_id", "device_index", "device_type"), args, strict=True))
        is_host = kwargs.get("device_type", CUDA_DEVICE_TYPE) != CUDA_DEVICE_TYPE
        is_host = is_host or _is_for_host(args[0] if args else kwargs.get("device"))
        return (_HostStream if is_host else Stream)(*args, **kwargs)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _HostStream)

    def __subclasscheck__(cls, other: type) -> bool:
        return other is cls or issubclass(other, _HostStream)


class _AnyEvent(type):
    def __call__(cls, device: Any = None, **options: bool) -> Any:
        return _HostEvent(device, **options) if _is_for_host(device) else Event(**options)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, (_HostEvent, Event))

    def __subclasscheck__(cls, other: type) -> bool:
        return other is cls or issubclass(other, (_HostEvent, Event))


class AnyStream(metaclass=_AnyStream):
    """Stands in for `torch.Stream`."""


class AnyEvent(metaclass=_AnyEvent):
    """Stands in for `torch.Event`."""
