"""The profiler pass: a trace with named ranges, for Perfetto and for Nsight Systems."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from syncbench._session.session import thread_rules


@contextmanager
def traced(path: Path) -> Iterator[None]:
    """Profile the block, and save a Chrome trace at `path` unless the block raises."""
    profiler = torch.profiler.profile(activities=torch.profiler.supported_activities(), acc_events=True)
    # The profiler drains the device as it stops, and that sync is not the program's.
    with thread_rules(unobserved=True), _without_markers():
        profiler.start()
    try:
        yield
    finally:
        with thread_rules(unobserved=True), _without_markers():
            profiler.stop()
    profiler.export_chrome_trace(str(path))


@contextmanager
def _without_markers() -> Iterator[None]:
    """Kineto logs each start and stop to stderr, at a level that could be hidden only with its errors."""
    stderr = os.dup(2)
    with tempfile.TemporaryFile() as held, open(stderr, "wb") as shown:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr, 2)
            held.seek(0)
            shown.writelines(line for line in held if not line.startswith((b"USDT:", b"STAGE:")))


@contextmanager
def named_range(name: str) -> Iterator[None]:
    """Name the block both for torch's profiler and for NVTX."""
    import nvtx  # a profiled program's environment need not have it

    with torch.profiler.record_function(name), nvtx.annotate(name, domain="syncbench"):
        yield
