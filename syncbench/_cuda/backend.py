"""The `cuda` backend: torch's sync debug mode, and patches for the waits that it misses."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from types import FrameType
from typing import Literal

import torch

from syncbench._cuda import backward, bytecode, compiled, naming, parts, work
from syncbench._cuda.bare_calls import warnings_from_bare_calls
from syncbench._cuda.cache import watched_cache
from syncbench._cuda.copies import watched_copies
from syncbench._cuda.debug_mode import DebugMode
from syncbench._cuda.fences import Scope, watched_fences
from syncbench._events import Kind
from syncbench._hooks.faults import guarded
from syncbench._session.session import Session, block_in_force, rules, thread_rules
from syncbench._source.sites import NOWHERE, Place, RawStack

_PLUMBING = tuple(os.path.dirname(file) + os.sep for file in (__file__, torch.__file__))


class _ThreadState(threading.local):
    download: bytecode.Position | None = None
    """Where the thread's latest wait was, if it was a `non_blocking` download."""


class CudaBackend:
    """Counts the syncs of a real GPU. `backends.running` makes one for a session, and activates it.

    Its hooks run on whichever thread waits, inside the program's call. A sync that cannot be named or
    located is still counted.
    """

    name: Literal["cuda", "sim"] = "cuda"

    def __init__(self, session: Session) -> None:
        self.session = session
        self._thread = _ThreadState()
        self._other_uses = 0
        self._names_syncs = False
        self._resolve = guarded(session.locator.resolve)

    @contextmanager
    def activated(self) -> Iterator[None]:
        """Leaves CUDA uninitialised: the program may yet choose its devices, or fork."""
        session, debug_mode = self.session, DebugMode(self._warned, _raise_later)
        with ExitStack() as stack:
            stack.enter_context(debug_mode.installed())
            add = partial(parts.tried, session=session, stack=stack)
            add(parts.PROGRAMS_MODE, install=debug_mode.hidden)
            add(parts.BARE_CALLS, install=warnings_from_bare_calls)
            add(parts.FENCES, install=partial(watched_fences, self._fenced, debug_mode.muted))
            add(parts.COPIES, install=partial(watched_copies, self._downloaded, self._upload_stalled))
            add(parts.CACHE, install=partial(watched_cache, self._cache_emptied))
            if add(parts.BACKWARD, install=backward.watched_passes) and session.options.operators:
                add(parts.ORIGINS, install=partial(backward.traced_origins, session.locator))
            add(parts.COMPILER)
            self._names_syncs = add(parts.NAMING)
            if not debug_mode.hears_all:
                session.limit(
                    "With this build of torch, syncs in C++ extensions and in DDP's reducer are not counted. "
                    "torch prints a warning for each.",
                    undercounts=sys.platform != "win32",  # no build for Windows counts them
                )
            if getattr(sys.flags, "context_aware_warnings", False):
                session.limit(
                    "Syncs inside warnings.catch_warnings() may be missed. "
                    "Set PYTHON_CONTEXT_AWARE_WARNINGS=0 to count them."
                )
            yield

    def queue_work(self, ms: float) -> None:
        self._other_uses += 1
        if self._can_queue_work:
            work.queue_work(ms)

    @cached_property
    def _can_queue_work(self) -> bool:
        return parts.tried(parts.DEVICE_WORK, self.session)

    def device_uses(self) -> int:
        """Allocations and waits. Work that is all in place leaves no mark on a real GPU."""
        if not torch.cuda.is_initialized():
            return self._other_uses
        allocations = _allocations()
        if not allocations:  # some allocators keep no count, so use cannot be ruled out
            self._other_uses += 1
        return allocations + self._other_uses

    @guarded
    def _warned(self, frame: FrameType) -> None:
        name = (self._names_syncs and naming.name_of_sync(frame)) or naming.UNKNOWN
        download = self._thread.download
        # The download has drained the stream, so a fence right behind it is the same wait.
        if download and name == naming.STREAM_FENCE:
            self._thread.download = None
            if bytecode.follows_at_once(download, bytecode.position_of(frame, _PLUMBING)):
                return
        self._report(*name, frame)

    @guarded
    def _fenced(self, op: str, scope: Scope) -> None:
        self._report("explicit", op, sys._getframe(), scope)

    @guarded
    def _downloaded(self, op: str) -> None:
        self._report("download", op, sys._getframe())
        self._thread.download = bytecode.position_of(sys._getframe(), _PLUMBING)

    @guarded
    def _upload_stalled(self, nbytes: int) -> None:
        place = self._place_of(self._stack_at(sys._getframe()) or ())
        self.session.stall("upload", "aten::copy_", place=place, nbytes=nbytes)

    @guarded
    def _cache_emptied(self) -> None:
        self.session.stall("explicit", "torch.cuda.empty_cache")

    def _report(self, kind: Kind, op: str | None, frame: FrameType, scope: Scope = "stream") -> None:
        self._thread.download = None
        self._other_uses += 1
        running, stack = backward.current_pass(), self._stack_at(frame) or ()
        if running is None:
            self.session.wait(kind, op, place=self._place_of(stack), scope=scope)
            return
        is_autograd_thread = running.thread != threading.get_ident()
        if is_autograd_thread:
            stack += self.session.locator.raw_stack(running.frame)
        if backward.is_engine(frame):
            kind, op = naming.UNKNOWN
            if running.origins:
                op, forward_stack = running.origins.popleft()
                stack = forward_stack or stack
        has_own_rules = rules.forbidden or rules.allowed or rules.unobserved
        with thread_rules(**(running.rules if is_autograd_thread and not has_own_rules else {})):
            self.session.wait(kind, op, place=self._place_of(stack), scope=scope, in_backward=True)

    @guarded
    def _stack_at(self, frame: FrameType) -> RawStack:
        return self.session.locator.raw_stack(compiled.as_written(frame))

    def _place_of(self, stack: RawStack) -> Place:
        return self._resolve(stack) or NOWHERE


def _allocations() -> int:
    try:
        statistics = list(map(torch.cuda.memory_stats_as_nested_dict, range(torch.cuda.device_count())))
    except RuntimeError:  # a pluggable allocator has none
        return 0
    return sum(device["allocation"]["all"]["allocated"] for device in statistics)


def _raise_later(error: Exception) -> None:
    """At the end of the backward pass, or else of the `no_sync()` block."""
    if running := backward.current_pass():
        running.overdue = running.overdue or error
    elif block_in_force().forbidden:
        rules.overdue = rules.overdue or error
