"""`empty_cache()`, which waits for the device inside `cudaFree`. Sync debug mode is silent on it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch

from syncbench._hooks.dynamo import unseen_by_dynamo
from syncbench._hooks.patches import patched


@contextmanager
def watched_cache(emptied: Callable[[], None]) -> Iterator[None]:
    def reporting(empty: Callable[[], None]) -> Callable[[], None]:
        @unseen_by_dynamo
        def empty_cache() -> None:
            empty()
            emptied()

        return empty_cache

    with ExitStack() as stack:
        # Below the public functions, which a program may have imported by name already.
        for name in ("_cuda_emptyCache", "_accelerator_emptyCache"):
            stack.enter_context(patched(torch._C, name, reporting(getattr(torch._C, name))))
        yield
