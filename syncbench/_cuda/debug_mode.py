"""Keeping torch's sync debug mode at "warn", while the program has a mode of its own."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

import torch

from syncbench._cuda import stray_warnings
from syncbench._cuda.warning_tap import WarningTap
from syncbench._hooks.dynamo import unseen_by_dynamo
from syncbench._hooks.patches import patched

WARNING = "called a synchronizing CUDA operation"
_PROTOTYPE_NOTICE = "Synchronization debug mode is a prototype"
_OFF, _WARN, _ERROR = 0, 1, 2
_OUR_FOLDER = os.path.dirname(__file__) + os.sep


class DebugMode:
    """torch's sync debug mode, held at "warn" while the backend is on. `warned` gets each sync's frame.

    Where an exception cannot pass through the C++ that warned, it goes to `could_not_raise`.
    """

    def __init__(
        self, warned: Callable[[FrameType], None], could_not_raise: Callable[[Exception], None]
    ) -> None:
        self.hears_all = False
        """Also the warnings that no binding passes to Python."""
        self._warned = warned
        self._could_not_raise = could_not_raise
        self._tap = WarningTap(WARNING, self._heard)
        self._programs_mode = _OFF
        self._thread = threading.local()

    @contextmanager
    def installed(self) -> Iterator[None]:
        # The public function initialises CUDA, so it is the second choice.
        set_mode = getattr(torch._C, "_cuda_set_sync_debug_mode", torch.cuda.set_sync_debug_mode)
        self._programs_mode = getattr(torch._C, "_cuda_get_sync_debug_mode", lambda: _OFF)()
        with WarningTap(_PROTOTYPE_NOTICE, lambda frame: None).installed():
            set_mode(_WARN)
        with ExitStack() as stack:
            stack.enter_context(self._tap.installed())
            self.hears_all = stack.enter_context(stray_warnings.intercepted(WARNING, self._heard_stray))
            stack.callback(lambda: set_mode(self._programs_mode))
            yield

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Let the program set and read a mode of its own, while torch's stays at "warn"."""
        set_mode = torch._C._cuda_set_sync_debug_mode

        @unseen_by_dynamo
        def set_programs_mode(mode: int) -> None:
            if not isinstance(mode, int) or mode not in (_OFF, _WARN, _ERROR):
                set_mode(mode)  # for torch's own error
            self._programs_mode = mode

        with (
            patched(torch._C, "_cuda_set_sync_debug_mode", set_programs_mode),
            patched(torch._C, "_cuda_get_sync_debug_mode", lambda: self._programs_mode),
        ):
            yield

    @contextmanager
    def muted(self) -> Iterator[None]:
        """For a wait that is reported another way, in case that some release warns of it too."""
        self._thread.is_muted = True
        try:
            yield
        finally:
            self._thread.is_muted = False

    def _heard_stray(self, frame: FrameType) -> None:
        try:
            self._heard(frame)
        except Exception as error:
            self._could_not_raise(error)

    def _heard(self, frame: FrameType) -> None:
        if not getattr(self._thread, "is_muted", False):
            self._warned(frame)
        if self._programs_mode == _ERROR:
            raise RuntimeError(WARNING)
        if self._programs_mode == _WARN:
            while frame.f_back and frame.f_code.co_filename.startswith(_OUR_FOLDER):
                frame = frame.f_back
            self._tap.pass_on(frame)
