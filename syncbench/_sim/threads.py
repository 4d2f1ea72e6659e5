"""Switching the simulator on and off in every thread.

Function modes and dispatch keys belong to a thread, and only that thread can change its own. So each
other thread gets a profile hook, which runs as soon as the thread runs any Python and then removes itself.
"""

import ctypes
import itertools
import sys
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any

from syncbench._hooks.thread_hooks import in_each_new_thread, set_hook
from syncbench._python import PROFILES_ALL_THREADS
from syncbench._sim.device.gpu import gpu
from syncbench._sim.mode import MODE
from syncbench._sim.private.dispatcher import COMPOSITES, KERNELS
from syncbench._sim.private.internals import editing_modes

_RESTORES_STATE = ("syncbench._sim.", "torch.overrides", "torch.autograd.graph")
"""On its way out, code in these modules puts back the modes or keys that it found."""


def _follow_gpu() -> None:
    is_on = gpu.is_on
    with editing_modes() as stack:
        stack[:] = [*([MODE] if is_on else []), *(mode for mode in stack if mode is not MODE)]
    KERNELS.set_included(is_on)
    COMPOSITES.set_included(is_on)


def _hook(frame: FrameType | None, event: object, argument: object) -> None:
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith(_RESTORES_STATE):
            return
        frame = frame.f_back
    set_hook(sys.setprofile, None)
    _follow_gpu()


def _hook_other_threads() -> None:
    if len(sys._current_frames()) == 1:
        return
    if PROFILES_ALL_THREADS:
        own = sys.getprofile()
        sys._setprofileallthreads(_hook)  # type: ignore[attr-defined, unused-ignore]
        sys.setprofile(own)
    else:
        _hook_other_threads_through_c()


def _hook_with_status(_: object, frame: FrameType, event: int, argument: object) -> int:
    _hook(frame, event, argument)
    return 0


_CHook = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object, ctypes.c_int, ctypes.c_void_p)
_c_hook = _CHook(_hook_with_status)


def _hook_other_threads_through_c() -> None:
    """Python 3.11 can set another thread's profile hook only through its C API."""

    def function(name: str, result: Any, *parameters: Any) -> Any:
        return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))

    pointer = ctypes.c_void_p
    interpreter, own = function("PyInterpreterState_Get", pointer)(), function("PyThreadState_Get", pointer)()
    first = map(function("PyInterpreterState_ThreadHead", pointer, pointer), [interpreter])
    following = function("PyThreadState_Next", pointer, pointer, pointer)  # it ignores the second argument
    set_profile = function("_PyEval_SetProfile", ctypes.c_int, pointer, _CHook, pointer)
    # Built from iterators so that no bytecode runs during the walk: no thread can end and free its state.
    states = itertools.takewhile(
        bool, itertools.accumulate(itertools.chain(first, itertools.repeat(0)), following)
    )
    list(map(set_profile, filter(own.__ne__, states), itertools.repeat(_c_hook), itertools.repeat(None)))


def follow_gpu_in_all_threads() -> None:
    """Make every thread that exists agree with `gpu.is_on`."""
    _follow_gpu()
    _hook_other_threads()


def following_new_threads() -> AbstractContextManager[None]:
    return in_each_new_thread(_follow_gpu)
