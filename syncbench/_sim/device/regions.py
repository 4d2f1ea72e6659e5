"""Which bytes of a storage a strided view covers, and whether two views share any."""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple, Self

from torch import Tensor


class Region(NamedTuple):
    """Runs of `run` adjacent bytes. The first is at `start`, and they repeat along each of `dims`."""

    start: int
    run: int
    dims: tuple[tuple[int, int], ...] = ()
    """Pairs of a stride in bytes and a count, the smallest stride first."""

    @classmethod
    def of(cls, tensor: Tensor) -> Self:
        size = tensor.element_size()
        start = int(tensor.storage_offset()) * size
        if tensor.is_contiguous():
            return cls(start, tensor.numel() * size)
        return cls.strided(start, size, tensor.shape, (stride * size for stride in tensor.stride()))

    @classmethod
    def strided(cls, start: int, item_size: int, shape: Iterable[int], byte_strides: Iterable[int]) -> Self:
        given = [(stride, count) for stride, count in zip(byte_strides, shape, strict=True) if count > 1]
        start += sum(stride * (count - 1) for stride, count in given if stride < 0)  # NumPy has those
        run, dims = item_size, []
        for stride, count in sorted((abs(stride), count) for stride, count in given):
            if stride <= run:
                run += stride * (count - 1)
            else:
                dims.append((stride, count))
        return cls(start, run, tuple(dims))

    @property
    def stop(self) -> int:
        return self.start + self.run + sum(stride * (count - 1) for stride, count in self.dims)

    def shifted(self, nbytes: int) -> Self:
        return self._replace(start=self.start + nbytes)

    def covers(self, other: "Region") -> bool:
        """True only where that is plain to see."""
        return self == other or (not self.dims and self.start <= other.start and other.stop <= self.stop)

    def overlaps(self, other: "Region") -> bool:
        """Exact, so that two streams may work on different columns of one matrix."""
        return self == other or _overlap(self, other)


@functools.lru_cache(maxsize=4096)
def _overlap(one: Region, other: Region) -> bool:
    if one.stop <= other.start or other.stop <= one.start:
        return False
    if not (one.dims or other.dims):
        return True
    # Both repeat with this period, so runs that miss each other within one period miss everywhere.
    period = math.gcd(*(stride for stride, _ in (*one.dims, *other.dims)))
    if one.run <= (other.start - one.start) % period <= period - other.run:
        return False
    if one.dims[-1:] < other.dims[-1:]:
        one, other = other, one
    stride, count = one.dims[-1]
    row = one._replace(dims=one.dims[:-1])
    first = max((other.start - row.stop) // stride + 1, 0)
    last = min((other.stop - 1 - row.start) // stride, count - 1)
    return any(_overlap(row.shifted(index * stride), other) for index in range(first, last + 1))
