"""What a program's outermost modules return, unless it goes on to train on that."""

import dataclasses
import hashlib
import math
import numbers
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from syncbench._capture.tensors import variables
from syncbench._capture.tensors.reading import has_values, plain, summary_of
from syncbench._capture.tensors.summaries import SUMS, Summary, TensorRecord

_CALLS_KEPT_APART = 256
"""Of each class of module. The later ones are added up into one record."""
_MOST_WAITING_BYTES = 256_000_000
_DEEPEST = 6


class Pool:
    """One summary of any number of tensors, in their order."""

    def __init__(self) -> None:
        self._digest = hashlib.sha256()
        self._sums = [0.0] * SUMS
        self._not_finite = (0, 0, 0)
        self._dtype = ""
        self._count = self._elements = self._not_finite_at = 0

    def add(self, summary: Summary) -> None:
        self._digest.update(summary.digest.encode())
        self._count += 1
        # Each starts at another sum and has its own sign, or opposite changes to two of them would cancel.
        turn = hashlib.shake_128(str(self._count).encode()).digest(3)
        sign = 1 if turn[0] % 2 else -1
        for index, value in enumerate(array("d", summary.sketch), int.from_bytes(turn[1:])):
            self._sums[index % SUMS] += sign * value
        nans, above, below = map(sum, zip(self._not_finite, summary.not_finite, strict=True))
        self._not_finite, self._dtype = (nans, above, below), summary.dtype
        self._not_finite_at += self._count * summary.not_finite_at
        self._elements += math.prod(summary.shape)

    def summary(self) -> Summary:
        sketch = array("d", self._sums).tobytes()
        digest = self._digest.hexdigest()
        return Summary(self._dtype, (self._elements,), digest, sketch, self._not_finite, self._not_finite_at)


@dataclass
class _Calls:
    counts: Counter[str] = field(default_factory=Counter)
    waiting: list[tuple[TensorRecord, Tensor, bool]] = field(default_factory=list)
    """Copies that are not read yet, and whether each goes into a pool."""
    records: list[TensorRecord] = field(default_factory=list)
    pools: dict[str, tuple[TensorRecord, Pool]] = field(default_factory=dict)

    def read(self) -> None:
        for record, tensor, is_pooled in self.waiting:
            record.end = summary_of(tensor)
            if is_pooled and record.end:
                self.pools.setdefault(record.name, (record, Pool()))[1].add(record.end)
            else:
                self.records.append(record)
        self.waiting.clear()

    def finished(self) -> list[TensorRecord]:
        self.read()
        for record, pool in self.pools.values():
            record.end = pool.summary()
        records = [*self.records, *(record for record, _ in self.pools.values())]
        for record in records:
            record.calls = self.counts[record.group]
        return records


class ReturnedTensors:
    def __init__(self, *, is_timed: bool, is_ordered: bool) -> None:
        """Without `is_ordered` calls are not numbered, as suits a worker that takes whichever job is next."""
        self._is_ordered = is_ordered
        self._most_waiting = _MOST_WAITING_BYTES if is_timed else 0  # to read would disturb the timing
        self._waiting = 0
        self._final, self._with_gradients = _Calls(), _Calls()
        self._has_trained = False

    def forget_those_with_gradients(self) -> None:
        """At a backward pass. The weights will tell what came of them."""
        self._with_gradients, self._has_trained = _Calls(), True

    def add(self, module: nn.Module, returned: object) -> None:
        leaves = list(_leaves("", returned, _DEEPEST))
        has_gradients = any(tensor.requires_grad for _, tensor in leaves)
        if has_gradients and self._has_trained and vars(module).get("training"):
            return
        calls = self._with_gradients if has_gradients else self._final
        group = type(module).__name__
        calls.counts[group] += 1
        is_pooled = calls.counts[group] > _CALLS_KEPT_APART
        call = "later calls" if is_pooled else f"call {calls.counts[group]}" if self._is_ordered else "a call"
        for path, tensor in leaves:
            if self._most_waiting and (local := plain(tensor)) is not None:
                tensor = local.clone()
                self._waiting += tensor.nbytes
            record = TensorRecord(f"{group}(){path} in {call}", group, "returned")
            calls.waiting.append((record, tensor, is_pooled))
        if self._waiting >= self._most_waiting:
            self._waiting = 0
            self._final.read()
            self._with_gradients.read()

    def finished(self) -> list[TensorRecord]:
        return self._final.finished() + self._with_gradients.finished()


def _leaves(path: str, value: object, depth: int) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        if has_values(value):
            yield path, value
    elif isinstance(value, numbers.Real):
        is_exact = isinstance(value, numbers.Integral) and abs(float(value)) < 2**63
        yield (
            path,
            torch.tensor(
                math.floor(value) if is_exact else float(value),
                dtype=torch.int64 if is_exact else torch.float64,
                device="cpu",
            ),
        )
    elif type(value) is str:
        yield path, torch.tensor(list(value.encode(errors="replace")), dtype=torch.uint8, device="cpu")
    elif (tensor := variables.from_numpy(value)) is not None:
        yield path, tensor
    elif depth and isinstance(value, list | tuple | dict):
        for suffix, part in variables.members(value):
            yield from _leaves(path + suffix, part, depth - 1)
    elif depth:
        is_output = depth == _DEEPEST or dataclasses.is_dataclass(value)
        for name, part in variables.stored_in(value).items():
            # Not a list: a key-value cache has one, and would be read anew for every token.
            if is_output or isinstance(part, Tensor | dict) or variables.is_array(part):
                yield from _leaves(f"{path}.{name}", part, depth - 1)
