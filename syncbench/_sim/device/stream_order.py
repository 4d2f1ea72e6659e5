"""Which work is known to be over before which, by stream, event and sync: vector clocks.

Work is numbered in the order in which the host queues it. A clock gives, for each stream, a number
below which all of that stream's work lies behind some point.
"""

import itertools
from collections.abc import Collection, Mapping

Clock = Mapping[int, int]

next_number = itertools.count(1).__next__
"""One series for the process, since an event may outlive the backend in which it was recorded."""


class StreamOrder:
    def __init__(self) -> None:
        # Clocks are replaced whole, never changed in place, so that other threads can read them.
        self._awaited: dict[int, Clock] = {}
        self._finished: Clock = {}
        self._all_finished = next_number()  # what an earlier backend queued is over

    def clock(self, stream: int) -> Clock:
        """What lies behind an event that is recorded on the stream now."""
        return {**self._awaited.get(stream, {}), stream: next_number()}

    def hold(self, stream: int, until: Clock) -> None:
        """Later work on the stream waits for all that lies behind `until`."""
        self._awaited[stream] = _latest(self._awaited.get(stream, {}), until)

    def join(self, streams: Collection[int]) -> None:
        """Each of the streams waits for the others."""
        clocks = [self.clock(stream) for stream in streams]
        for stream, clock in itertools.product(streams, clocks):
            self.hold(stream, clock)

    def finish(self, clock: Clock | None) -> None:
        """The host has waited for all that lies behind `clock`, or with None for the whole device."""
        if clock is None:
            self._all_finished = next_number()
        else:
            self._finished = _latest(self._finished, clock)

    def known_over(self, stream: int, seen_from: int | None = None) -> int:
        """The number below which a stream's work is over before another stream's next, or the host's."""
        finished = max(self._finished.get(stream, 0), self._all_finished)
        if seen_from is None:
            return finished
        return max(finished, self._awaited.get(seen_from, {}).get(stream, 0))


def _latest(one: Clock, other: Clock) -> Clock:
    return {stream: max(one.get(stream, 0), other.get(stream, 0)) for stream in {*one, *other}}
