"""A scratch folder that goes away however the command is stopped, short of SIGKILL."""

import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Inside, SIGTERM and SIGHUP act as Ctrl-C does. None of the three can stop the clean-up."""
    with _stop_signals_go_to(signal.default_int_handler):
        folder = tempfile.TemporaryDirectory(prefix="syncbench-", ignore_cleanup_errors=True)
        try:
            yield Path(folder.name).resolve()
        finally:
            with _stop_signals_go_to(signal.SIG_IGN):
                folder.cleanup()


@contextmanager
def _stop_signals_go_to(handler: Any) -> Iterator[None]:
    can_set = threading.current_thread() is threading.main_thread()
    heeded = [number for number in _STOP_SIGNALS if can_set and signal.getsignal(number) != signal.SIG_IGN]
    previous = [signal.signal(number, handler) for number in heeded]
    try:
        yield
    finally:
        for number, old in zip(heeded, previous, strict=True):
            signal.signal(number, old)
