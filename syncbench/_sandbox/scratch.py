"""A scratch folder that goes away however the command is stopped, short of SIGKILL."""

import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from syncbench._signals import stop_signals_go_to


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Inside, SIGTERM and SIGHUP act as Ctrl-C does. None of the three can stop the clean-up."""
    with stop_signals_go_to(signal.default_int_handler):
        folder = tempfile.TemporaryDirectory(prefix="syncbench-", ignore_cleanup_errors=True)
        try:
            yield Path(folder.name).resolve()
        finally:
            with stop_signals_go_to(signal.SIG_IGN):
                folder.cleanup()
