"""Ending a loop that waits for a value which `--shapes-only` invented, and which may so never come."""

import sys
import time
from dataclasses import dataclass, field
from types import FrameType

from syncbench._hooks.faults import guarded
from syncbench._python import variables_of
from syncbench._source.sites import Locator, RawStack
from syncbench._source.syntax import LoopSyntax, loops_around

MOST_READS = 300
"""For a loop whose one way out is a test of what it reads, such as `while x.max() > limit:`."""
MOST_READS_IN_DOUBT = 5000
"""For any other, such as `while not solver.done:`."""
_FEWEST_READS = 20
_MOST_SECONDS = 20
"""Of CPU time. A large model would take many minutes to reach `MOST_READS`."""


class EndlessLoop(BaseException):
    """No `Exception`, or a loop that retries after errors would go on."""


@dataclass
class _Reads:
    loop: LoopSyntax
    is_sure: bool
    items: list[int]
    """The identities of the items that the `for` loops around it are at."""
    count: int = 0
    first_at: float = field(default_factory=time.process_time)


class LoopWatch:
    """Counts each line's reads of invented values since the program last got on. A process has one.

    It gets on when it makes a step, and when a `for` loop around the waiting loop takes its next item.
    """

    def __init__(self, locator: Locator) -> None:
        self._locator = locator
        self._reads: dict[RawStack, _Reads] = {}

    @guarded
    def step_made(self) -> None:
        """Steps inside a loop that only the value can end are no progress: it trains until a loss is low."""
        if self._reads:
            around = [loop for _, loop in self._loops_around()]
            self._reads = {
                at: reads for at, reads in self._reads.items() if reads.is_sure and reads.loop in around
            }

    @guarded
    def read_invented(self) -> None:
        """Count a read, and raise if a loop seems to wait for another value."""
        loops = self._loops_around()
        for depth, (frame, loop) in enumerate(loops):
            is_sure = frame.f_lineno in loop.sole_test
            if loop.is_open_ended and (is_sure or depth == 0):
                outer = loops[depth + 1 :]
                items = [id(variables_of(owner).get(name)) for owner, each in outer for name in each.targets]
                self._count(_Reads(loop, is_sure, items), self._locator.file_of(frame).name)
                return

    def _count(self, fresh: _Reads, file: str) -> None:
        stack = self._locator.raw_stack(sys._getframe())
        reads = self._reads.get(stack)
        if reads is None or reads.items != fresh.items:
            reads = self._reads[stack] = fresh
        reads.count += 1
        is_slow = reads.count >= _FEWEST_READS and time.process_time() - reads.first_at > _MOST_SECONDS
        if (reads.is_sure and (is_slow or reads.count >= MOST_READS)) or reads.count >= MOST_READS_IN_DOUBT:
            raise EndlessLoop(
                f"the loop at {file}:{reads.loop.first} {'waits' if reads.is_sure else 'seems to wait'} "
                f"for a value that --shapes-only invented, and has read it {reads.count} times: "
                "bound the loop with `for`, or run without --shapes-only"
            )

    def _loops_around(self) -> list[tuple[FrameType, LoopSyntax]]:
        """With the frames that run them, innermost first."""
        loops = []
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            if not self._locator.file_of(frame).is_skipped:
                own = loops_around(frame.f_code.co_filename, frame.f_lineno or 0)
                loops += [(frame, loop) for loop in reversed(own)]
            frame = frame.f_back
        return loops
