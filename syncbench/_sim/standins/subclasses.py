"""Tensor subclasses that wrap other tensors, such as jagged and quantized ones.

C++ calls their `__torch_dispatch__` in the middle of a call that our function mode is handling, and so with
the mode off. Each class gets it switched on again, or its `.cpu()` and `.tolist()` would go unseen.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from syncbench._sim.device.call_context import changed, thread
from syncbench._sim.device.gpu import gpu
from syncbench._sim.device.placement import HOST, as_device, place_wrapper
from syncbench._sim.functions.calls import survey
from syncbench._sim.mode import mode_on
from syncbench._sim.private.dispatcher import KERNELS
from syncbench._sim.private.internals import TensorBase, functions_unseen, is_tracing
from syncbench._sim.private.patching import Patches

_HOOK = "__torch_dispatch__"
_DEVICE_QUERY = torch.ops.prim.device.default
_CPU = torch.device("cpu")
_met: "weakref.WeakSet[type]" = weakref.WeakSet()
"""The classes that define the hook. Their instances may outlive a backend."""


def _seen(dispatch: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(dispatch)
    def run(*arguments: Any, **named: Any) -> Any:
        asks_device = any(each is _DEVICE_QUERY for each in arguments[:2])  # C++ must not hear "cuda"
        if asks_device or not KERNELS.is_included() or KERNELS.is_excluded() or is_tracing():
            return dispatch(*arguments, **named)
        if isinstance(kwargs := arguments[-1], dict) and kwargs.get("device") == _CPU:
            arguments = (*arguments[:-1], {**kwargs, "device": _meant_by_cpu(arguments[-2])})
        KERNELS.set_excluded(False)  # torch has excluded the keys above its own, and will restore them
        with mode_on(), changed(requested=None, mixed=False):
            return dispatch(*arguments, **named)

    return run


def _meant_by_cpu(args: Any) -> torch.device:
    """C++ says "cpu" for the device too."""
    with functions_unseen():
        requested = thread.call.requested
        return as_device(survey(args)[0] if requested is None else requested)


def _follow(patches: Patches, owner: type) -> None:
    hook = vars(owner)[_HOOK]
    is_method = not isinstance(hook, (classmethod, staticmethod))
    patches.add(owner, **{_HOOK: _seen(hook) if is_method else type(hook)(_seen(hook.__func__))})


def _make_wrapper(patches: Patches, cls: type, *args: Any, **kwargs: Any) -> Any:
    owner = next(each for each in cls.__mro__ if _HOOK in vars(each))
    if owner not in _met and owner is not Tensor and not owner.__module__.startswith("torch._subclasses"):
        _met.add(owner)
        _follow(patches, owner)
    named = (*args, kwargs.get("device"))
    device = next((each for each in named if isinstance(each, torch.device)), kwargs.get("device"))
    placement = HOST if device is None else gpu.placement_named(device)
    if placement == HOST:
        return TensorBase._make_wrapper_subclass(cls, *args, **kwargs)
    args = tuple(_CPU if each is device else each for each in args)
    kwargs = {name: _CPU if name == "device" else value for name, value in kwargs.items()}
    with functions_unseen():
        wrapper = TensorBase._make_wrapper_subclass(cls, *args, **kwargs)
        place_wrapper(wrapper, placement)
    return wrapper


def install(patches: Patches) -> None:
    for owner in list(_met):
        _follow(patches, owner)
    patches.set(Tensor, _make_wrapper_subclass=staticmethod(functools.partial(_make_wrapper, patches)))
