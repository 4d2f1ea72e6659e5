"""Running a 16-bit program in fp32, where rounding is far smaller than any real fault."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_NARROW = (torch.float16, torch.bfloat16)


class Widening(TorchDispatchMode):
    """Widens what operators read and the types that they are asked for. Autocast, `.half()` and the
    factories all pass here. Like any mode it holds in one thread and its backward passes, and makes
    compiled code run eagerly."""

    supports_higher_order_operators = True

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, torch._ops.OpOverload) and not _keeps_bits(func, args):
            parameters = func._schema.arguments
            shared = {parameter.name for parameter in parameters if parameter.alias_info}
            named = zip(parameters, args, strict=False)
            args = [value if parameter.name in shared else _wide(value) for parameter, value in named]
            kwargs = {name: value if name in shared else _wide(value) for name, value in kwargs.items()}
        return func(*args, **kwargs)


def _keeps_bits(func: Any, args: Sequence[Any]) -> bool:
    """Loaders lay a view or an empty tensor over a file's bytes. Collectives write without saying so."""
    is_placeholder = func is torch.ops.aten.empty.memory_format and list(args[0]) == [0]
    return (
        func.is_view
        or is_placeholder
        or func.namespace == "c10d"
        or func.overloadpacket is torch.ops.aten.set_
    )


def _wide(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.float() if value.dtype in _NARROW else value
    if isinstance(value, torch.dtype):
        return torch.float32 if value in _NARROW else value
    return [_wide(item) for item in value] if type(value) is list else value
