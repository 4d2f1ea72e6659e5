"""Choosing the passes of each loop whose launches are recorded. Describing a launch costs time."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from syncbench._capture.loops.positions import LoopActivity, Pass, PassMark
from syncbench._events import Launch, StepEnd
from syncbench._session.window import Window

_MOST_TRIES = 3
_MOST_LOOPS = 50


@dataclass(slots=True)
class _Loop:
    works_itself: bool = False
    steps_itself: bool = False
    holds_work: bool = False
    tries: int = 0

    @property
    def is_worth_modelling(self) -> bool:
        """A pass of an epoch loop is too long to keep, and is made of passes that are kept."""
        return self.tries < _MOST_TRIES and (self.steps_itself or (self.works_itself and not self.holds_work))


class LoopWindows:
    """The chooser of the few passes of each loop whose launches are recorded.

    It listens to a `PassTracker`, and lives as long. `switched` is called when `is_open` may have changed.
    """

    def __init__(
        self, write: Callable[[PassMark], None], switched: Callable[[], None], *, is_on: bool
    ) -> None:
        self._write, self._switched, self._is_on = write, switched, is_on
        self._loops: dict[int, _Loop] = {}
        self._open: dict[tuple[int, int], Window] = {}
        """By loop and thread."""

    @property
    def is_open(self) -> bool:
        return bool(self._open)

    def switch_off(self) -> None:
        self._is_on, self._loops, self._open = False, {}, {}

    def launched(self, launch: Launch) -> None:
        """Those of other threads fill a window too, or a slow thread would keep it open for the whole run."""
        for (loop, thread), window in list(self._open.items()):
            window.add(launch)
            if window.is_full:
                self._stop(loop, thread, may_retry=False)

    def reached(self, passes: tuple[Pass, ...], doing: LoopActivity) -> None:
        if not (self._is_on and passes):
            return
        *outer, innermost = (self._loops.setdefault(number, _Loop()) for number, _, _ in passes)
        innermost.works_itself |= doing != "sync" or not outer
        innermost.steps_itself |= doing == "step"
        for loop in outer:
            loop.holds_work |= doing != "sync"
        if outer:  # the outermost loop counts even if all that happens in it is in lesser ones
            outer[0].works_itself = True

    def visit_began(self, loop: int) -> None:
        self._start(loop)  # its visits may be too short to wait for a second pass

    def pass_ended(self, loop: int) -> None:
        thread = threading.get_ident()
        if window := self._open.get((loop, thread)):
            self._write(PassMark(loop, thread, "pass"))
            window.add(StepEnd(basis="marked"))
            if window.is_full:
                self._stop(loop, thread, may_retry=False)
        else:
            self._start(loop)

    def visit_ended(self, loop: int) -> None:
        """The thread that tells of it may be another than the one that ran the loop."""
        for number, thread in list(self._open):
            if number == loop:
                self._stop(loop, thread, may_retry=True)

    def _start(self, number: int) -> None:
        loop, thread = self._loops.get(number), threading.get_ident()
        if loop and loop.is_worth_modelling and number < _MOST_LOOPS and (number, thread) not in self._open:
            loop.tries += 1
            self._open[number, thread] = Window()
            self._write(PassMark(number, thread, "start"))
            self._switched()

    def _stop(self, number: int, thread: int, *, may_retry: bool) -> None:
        if window := self._open.pop((number, thread), None):
            if window.steps or not may_retry:
                self._loops[number].tries = _MOST_TRIES
            self._write(PassMark(number, thread, "stop"))
            self._switched()
