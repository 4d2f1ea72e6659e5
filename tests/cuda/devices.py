"""What differs between a real GPU and the stub, for tests that run on both."""

import os
from collections import Counter
from contextlib import contextmanager

import pytest


def is_on_stub():
    return "nullcuda-" in os.environ.get("LD_PRELOAD", "")


only_on_stub = pytest.mark.skipif(
    "nullcuda-" not in os.environ.get("LD_PRELOAD", ""), reason="needs the stub"
)


@contextmanager
def true_waits():
    """Fills in "syncs" from another witness than our backend: the stub's counters, or a GPU's trace."""
    if is_on_stub():
        import waits

        with waits.counted() as seen:
            yield seen
        return
    import tempfile
    from pathlib import Path

    import torch

    from syncbench._traces.analysis import analyse
    from syncbench._traces.kineto import read_kineto

    seen = Counter()
    with torch.profiler.profile() as profiler:
        yield seen
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(path := f"{folder}/trace.json")
        seen["syncs"] = len(analyse(read_kineto(Path(path), 2**30)).syncs)
