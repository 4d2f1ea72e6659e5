"""The caches that CUDA's libraries fill as a program warms up. Each miss is a stall.

Whether the misses ever end is for the report to judge, which knows the steps.
"""

import itertools
import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping

from syncbench._events import Stall, Sync
from syncbench._session.session import Session, block_in_force, rules
from syncbench._source.sites import Place
from syncbench._text import stalls

Key = tuple[tuple[str, Hashable], ...]
"""Each part with its name for the report."""

_MOST_COMPARED = 256
_MOST_PLANS = 4096  # CUFFT_DEFAULT_CACHE_SIZE
_MOST_CONVOLUTIONS = 10_000  # the default of TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT


def report(session: Session, op: str, changes: str, *, place: Place | None = None, nbytes: int = 0) -> None:
    """`changes` says what is new this time."""
    place = place or session.locator.here()
    allowed = block_in_force().allowed
    sync = Sync("unknown", op, place.site, place.caller, place.stack, allowed=allowed, names=place.names)
    session.emit(Stall(sync=sync, nbytes=nbytes, changes=changes))


class Cache:
    """It forgets the key that was used longest ago."""

    def __init__(self, session: Session, op: str, capacity: int | None = None) -> None:
        self._session, self._op, self.capacity = session, op, capacity
        self._keys: OrderedDict[Key, None] = OrderedDict()
        self._evicted: OrderedDict[Key, None] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._keys)

    def look_up(self, parts: Mapping[str, Hashable], place: Place | None = None) -> None:
        if rules.unobserved:
            return
        key = tuple(parts.items())
        with self._lock:
            if key in self._keys:
                self._keys.move_to_end(key)
                return
            changes = self._what_is_new(key)
            self._keys[key] = None
            self._keep(self.capacity)
        report(self._session, self._op, changes, place=place)

    def resize(self, capacity: int) -> None:
        with self._lock:
            self.capacity = capacity
            self._keep(capacity)

    def clear(self) -> None:
        with self._lock:
            self._keep(0)

    def _keep(self, count: int | None) -> None:
        while count is not None and len(self._keys) > count:
            self._evicted[self._keys.popitem(last=False)[0]] = None
        while len(self._evicted) > _MOST_COMPARED:
            self._evicted.popitem(last=False)

    def _what_is_new(self, key: Key) -> str:
        """Against the likest of the recent keys, which is that of the same layer a step before."""
        if key in self._evicted:
            del self._evicted[key]
            return f"evicted from a cache of {self.capacity}"
        recent = itertools.islice(
            itertools.chain(reversed(self._keys), reversed(self._evicted)), _MOST_COMPARED
        )
        differences = (_differences(dict(other), key) for other in recent)
        return "; ".join(min(differences, key=len, default=[])[:2])


def _differences(old: Mapping[str, Hashable], new: Key) -> list[str]:
    return [_change(name, old.get(name), value) for name, value in new if old.get(name) != value]


def _change(name: str, old: object, new: object) -> str:
    """Strings stay out of reports, since they may be the user's data."""
    return name if isinstance(old, str) or isinstance(new, str) else f"{name} {old}, then {new}"


class LibraryCaches:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.convolutions = Cache(session, stalls.CUDNN_BENCHMARK, _MOST_CONVOLUTIONS)
        self._plans: dict[int, Cache] = {}

    def fft_plans(self, device: int) -> Cache:
        if device not in self._plans:
            self._plans[device] = Cache(self._session, stalls.FFT_PLAN, _MOST_PLANS)
        return self._plans[device]
