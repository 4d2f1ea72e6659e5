"""`torch.set_default_tensor_type("torch.cuda.FloatTensor")`, as older programs put everything on the GPU.

Unlike a default device, it holds in every thread, and for `torch.Tensor(...)` too.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from syncbench._sim.device.gpu import gpu
from syncbench._sim.functions.constructors import LEGACY_TYPES
from syncbench._sim.private.internals import TensorBase
from syncbench._sim.private.patching import Patches


def _new_tensor(cls: type[Tensor], *args: Any, **kwargs: Any) -> Any:
    """No function mode sees this constructor. Given a tensor or a storage, it makes an alias."""
    is_alias = bool(args) and (isinstance(args[0], Tensor) or torch.is_storage(args[0]))
    if gpu.default_device is None or is_alias or kwargs.keys() - {"device"}:
        return TensorBase.__new__(cls, *args, **kwargs)
    device = gpu.default_device if kwargs.get("device") is None else kwargs["device"]
    made = torch.empty(0, device=device).new(*args)
    return made if cls is Tensor else made.as_subclass(cls)


def install(patches: Patches) -> None:
    def set_default_type(set_type: Callable[[Any], None], tensor_type: Any) -> None:
        is_cuda = tensor_type in LEGACY_TYPES.values()
        set_type(getattr(torch, tensor_type.__name__) if is_cuda else tensor_type)
        gpu.default_device = torch.device("cuda") if is_cuda else None
        if is_cuda and "__new__" not in vars(Tensor):
            patches.set(Tensor, __new__=staticmethod(_new_tensor))

    patches.wrap(torch._C, "_set_default_tensor_type", set_default_type)
