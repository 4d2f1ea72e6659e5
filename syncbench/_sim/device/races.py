"""Finding reads of a `non_blocking` download that no wait has finished.

Downloads are numbered in the order in which they are queued. A stream or an event knows, for each
stream, the last download that lies before it: a vector clock. A wait on it finishes all of those.
"""

import itertools
import threading
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch

from syncbench._events import EarlyRead
from syncbench._session.session import Session
from syncbench._session.sites import Place
from syncbench._sim.private.internals import storage_of

Clock = Mapping[int, int]


@dataclass(frozen=True, slots=True)
class _Region:
    """The bytes of a storage from a tensor's first element to its last."""

    start: int
    stop: int

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "_Region":
        span = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        first = int(tensor.storage_offset())
        return cls(first * tensor.element_size(), (first + span + 1) * tensor.element_size())

    def overlaps(self, other: "_Region") -> bool:
        return self.start < other.stop and other.start < self.stop


@dataclass(frozen=True, slots=True)
class _Download:
    stream: int
    number: int
    place: Place


class RaceDetector:
    def __init__(self) -> None:
        self.in_flight: weakref.WeakKeyDictionary[object, dict[_Region, _Download]]
        self.in_flight = weakref.WeakKeyDictionary()
        self.is_watching = False
        """Whether any download may be unfinished. Cheap enough to ask for each operator on the host."""
        self._clocks: dict[int, Clock] = {}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def clock(self, stream: int) -> Clock:
        return self._clocks.get(stream, {})

    def order_after(self, stream: int, other: Clock) -> None:
        if other:
            own = self.clock(stream)
            self._clocks[stream] = {key: max(own.get(key, 0), other.get(key, 0)) for key in {*own, *other}}

    def started(self, target: torch.Tensor, stream: int, place: Place) -> None:
        with self._lock:
            download = _Download(stream, next(self._numbers), place)
            self.order_after(stream, {stream: download.number})
            self.in_flight.setdefault(storage_of(target), {})[_Region.of(target)] = download
            self.is_watching = True

    def finished(self, clock: Clock | None) -> None:
        """The host has waited for all that lies before `clock`, or with None for the whole device."""
        with self._lock:
            for storage, downloads in list(self.in_flight.items()):
                for region, download in list(downloads.items()):
                    if clock is None or download.number <= clock.get(download.stream, 0):
                        del downloads[region]
                if not downloads:
                    del self.in_flight[storage]
            self.is_watching = bool(self.in_flight)

    def read(self, tensors: Iterable[torch.Tensor], session: Session) -> None:
        for tensor in tensors:
            if tensor.layout != torch.strided or tensor.is_nested or not tensor.numel():
                continue
            try:
                downloads = self.in_flight.get(storage_of(tensor), {})
            except RuntimeError:  # a wrapper of torch.func, which has no storage
                continue
            for region, download in list(downloads.items()):
                if region.overlaps(_Region.of(tensor)):
                    self._report(download.place, session)

    def _report(self, download: Place, session: Session) -> None:
        read = session.locator.here()
        if download.site and read.site:
            session.emit(EarlyRead(download=download.site, read=read.site))
