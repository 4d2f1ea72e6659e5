"""When the caching allocator would hand out memory that a stream is still using.

A block belongs to the stream that was current as it was allocated. Once freed, it goes straight back to
that stream's pool, unless `record_stream` has named other streams to wait for. The allocator splits and
merges free blocks, so any later request to the same pool may get some of it.
"""

from collections.abc import Mapping
from typing import NamedTuple

from syncbench._sim.device.stream_order import StreamOrder
from syncbench._source.sites import RawStack

_LARGEST_SMALL = 1 << 20
"""Requests up to this size have a pool of their own (`kSmallSize`)."""


class Work(NamedTuple):
    number: int
    stack: RawStack


class Pool:
    """The free blocks of one device, stream and class of size."""

    def __init__(self, stream: int, order: StreamOrder) -> None:
        self.stream = stream
        self.order = order
        self.uses: Mapping[int, Work] = {}
        """By other stream, its latest work on any of them. Replaced whole, so a block can keep a copy."""

    def drop(self, stream: int, work: Work) -> bool:
        """Whether the work was still listed. One race is enough for it, whichever tensor gets the memory."""
        if self.uses.get(stream) is not work:
            return False
        self.uses = {other: listed for other, listed in self.uses.items() if other != stream}
        return True


class Block:
    """The memory of one storage, from its allocation until it is freed."""

    __slots__ = ("_inherited", "_pool", "_uses", "recorded")

    def __init__(self, pool: Pool, inherited: Mapping[int, Work]) -> None:
        self._pool = pool
        self._inherited = inherited
        self._uses: dict[int, Work] = {}
        self.recorded: set[int] = set()
        """The streams that were given to `record_stream`."""

    def use(self, stream: int, work: Work, *, writes: bool) -> list[Work]:
        """Returns the work on the memory's former tensors that this may overtake."""
        pool = self._pool
        if stream != pool.stream:
            self._uses[stream] = work
        if not (writes and self._inherited):
            return []
        inherited, self._inherited = self._inherited, {}
        return [
            earlier
            for other, earlier in inherited.items()
            if other != stream
            and earlier.number >= pool.order.known_over(other, stream)
            and pool.drop(other, earlier)
        ]

    def free(self) -> None:
        pool = self._pool
        for stream, work in self._uses.items():
            is_awaited = stream in self.recorded or any(
                work.number < pool.order.known_over(stream, recorded) for recorded in self.recorded
            )
            listed = pool.uses.get(stream)
            if not is_awaited and (listed is None or listed.number < work.number):
                pool.uses = {**pool.uses, stream: work}


class Pools:
    def __init__(self, order: StreamOrder) -> None:
        self._order = order
        self._pools: dict[tuple[int, int, bool], Pool] = {}

    def allocate(self, device: int, stream: int, nbytes: int) -> Block:
        pool = self._pool(device, stream, nbytes)
        return Block(pool, pool.uses)

    def adopt(self, device: int, nbytes: int) -> Block:
        """For memory that was allocated while there was only the default stream."""
        return Block(self._pool(device, 0, nbytes), {})

    def empty(self) -> None:
        """`cudaFree` waits for the device, so what `empty_cache` gives back is safe."""
        for pool in list(self._pools.values()):
            pool.uses = {}

    def _pool(self, device: int, stream: int, nbytes: int) -> Pool:
        key = device, stream, nbytes <= _LARGEST_SMALL
        return self._pools.get(key) or self._pools.setdefault(key, Pool(stream, self._order))
