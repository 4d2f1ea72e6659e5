"""What differs between a real GPU and the stub, for tests that run on both."""

import os
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

ON_STUB = "nullcuda-" in os.environ.get("LD_PRELOAD", "")
only_on_stub = pytest.mark.skipif(not ON_STUB, reason="needs the stub")


def true_waits():
    """Fills in "syncs" from another witness than our backend: the stub's counters, or a GPU's trace."""
    if not ON_STUB:
        return traced_waits()
    import waits

    return waits.counted()


@contextmanager
def traced_waits():
    import torch

    from syncbench._traces.analysis import analyse
    from syncbench._traces.kineto import read_kineto

    seen = Counter()
    with torch.profiler.profile() as profiler:
        yield seen
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(path := f"{folder}/trace.json")
        seen["syncs"] = len(analyse(read_kineto(Path(path), 2**30)).syncs)
