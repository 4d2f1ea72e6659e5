"""The profiler pass: a trace with named ranges, for Perfetto and for Nsight Systems."""

import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from syncbench._cuda import marks
from syncbench._events import Event, Sync, Wait
from syncbench._hooks.dynamo import unseen_by_dynamo
from syncbench._hooks.faults import guarded
from syncbench._hooks.patches import patched
from syncbench._session.session import Session, rules, thread_rules

_autograd: Any = torch.autograd


class StepProfiler:
    """Profiles a few steps of one thread, and marks in the trace where each step and each counted wait ends.

    The first step only warms up: the profiler is slow to start, and the GPU's queue drains meanwhile.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._numbers: dict[Sync, int] = {}
        self._profiler = torch.profiler.profile(activities=torch.profiler.supported_activities())
        self._listening = ExitStack()
        self._nvtx_range: int | None = None

    @property
    def syncs(self) -> list[Sync]:
        """By their numbers in the marks."""
        return list(self._numbers)

    def start(self) -> None:
        with _unnoticed():
            self._profiler.start()
            self._profiler.add_metadata(marks.METADATA_KEY, "1")
        self._listening.enter_context(self._session.listening(self._hear))

    def step_ended(self, number: int) -> None:
        _mark(marks.step_end(number))
        self._end_nvtx_range()
        self._nvtx_range = torch.cuda.nvtx.range_start(f"step {number + 1}")

    def stop(self, path: Path | None) -> None:
        """Save a Chrome trace there, which waits for the device. Without a path, nothing waits."""
        self._listening.close()
        self._end_nvtx_range()
        with _unnoticed():
            if path is None:
                _autograd._disable_profiler()
                _autograd.profiler._run_on_profiler_stop()
            else:
                self._profiler.stop()
                self._profiler.export_chrome_trace(str(path))

    def _hear(self, event: Event) -> None:
        if isinstance(event, Wait):
            sync = event.sync
            number = self._numbers.setdefault(sync, len(self._numbers))
            _mark(marks.wait(event.scope, number, sync.file and f"{sync.file}:{sync.line}"))

    def _end_nvtx_range(self) -> None:
        if self._nvtx_range is not None:
            torch.cuda.nvtx.range_end(self._nvtx_range)
            self._nvtx_range = None


def _mark(name: str) -> None:
    """`record_function` would take ten times as long, while the GPU stands idle behind a wait."""
    _autograd._record_function_with_args_exit(_autograd._record_function_with_args_enter(name))
    torch.cuda.nvtx.mark(name)


@contextmanager
def watched_profilers(starting: Callable[[], None]) -> Iterator[None]:
    """Call `starting` before the program starts a profiler of its own. A thread can have only one."""

    def announced(start: Callable[..., Any]) -> Callable[..., Any]:
        @unseen_by_dynamo
        def announce(*args: Any, **kwargs: Any) -> Any:
            if not rules.unobserved:
                guarded(starting)()
            return start(*args, **kwargs)

        return announce

    with ExitStack() as stack:
        for name in ("_prepare_profiler", "_enable_profiler"):
            stack.enter_context(
                patched(_autograd.profiler, name, announced(getattr(_autograd.profiler, name)))
            )
        yield


@contextmanager
def _unnoticed() -> Iterator[None]:
    """The profiler drains the device as it stops, and neither that sync nor its remarks are the program's."""
    with thread_rules(unobserved=True), _without_markers(), warnings.catch_warnings(action="ignore"):
        yield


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
