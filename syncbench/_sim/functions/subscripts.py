"""What happens inside `tensor[...]` before any operator runs.

torch turns each list or array among the indices into a tensor on the indexed tensor's device. That is
an upload, and makes a list of bools a mask on the device.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from syncbench._sim.device import forward_lines
from syncbench._sim.device.placement import HOST, as_device, on_device, placement_of
from syncbench._sim.functions import constructors
from syncbench._sim.functions.calls import Function
from syncbench._sim.private.internals import RELEASE, TensorBase, share_storage

FILLS_BY_KERNEL = RELEASE >= (2, 15)
"""From then on a number is assigned with `fill_` and its kin, and no longer as a host tensor."""
_LONGEST_IMPLIED_TUPLE = 31
_SIMPLE = frozenset({int, slice, bool, Tensor, type(None), type(...)})
_get = Function(TensorBase.__getitem__)
_set = Function(TensorBase.__setitem__, writes_first=True)


def _get_item(tensor: Tensor, index: Any) -> Any:
    if _makes_view(index):  # the commonest case, and one that needs nothing from us
        return TensorBase.__getitem__(tensor, index)
    return _get((tensor, _with_tensors(index, tensor)), {})


def _makes_view(index: object) -> bool:
    if type(index) is tuple:
        return all(map(_makes_view, index))
    if type(index) is slice:
        return _makes_view((index.start, index.stop, index.step))
    return type(index) is int or index is None or index is ...


def _set_item(tensor: Tensor, index: Any, value: Any) -> None:
    index = _with_tensors(index, tensor)
    if FILLS_BY_KERNEL and not _makes_view(index):
        index, value = _as_cuda_assigns(tensor, index if isinstance(index, tuple) else (index,), value)
    _set((tensor, index, value), {})
    _note_assigned(tensor, value)


def _as_cuda_assigns(tensor: Tensor, parts: tuple[Any, ...], value: Any) -> tuple[tuple[Any, ...], Any]:
    """torch picks its way by comparing devices, which are all the CPU here. Lead it the way of a GPU."""
    placement = placement_of(tensor)
    is_number = isinstance(value, (int, float, complex))
    if placement != HOST and (is_number or _is_scalar_beside(value, tensor)):
        # On CUDA such an index is not read. With one dimension, it is not on the CPU either.
        parts = tuple(part[None] if _stays_on_device(part, tensor) else part for part in parts)
    indices = [
        part for part in parts if isinstance(part, Tensor) and (part.dim() or part.dtype is torch.bool)
    ]
    if is_number and indices and not _is_filled(indices, placement):
        value = Function(torch.full)(((), value), {"dtype": tensor.dtype, "device": as_device(placement)})
    return parts, value


def _is_filled(indices: list[Tensor], placement: int) -> bool:
    """Whether a fill takes the number. If not, torch makes it a tensor in the target's place."""
    index, *others = indices
    is_taken = index.dtype in (torch.bool, torch.uint8, torch.int64) and placement_of(index) == placement
    return is_taken and not others


def _is_scalar_beside(value: object, tensor: Tensor) -> bool:
    return _is_separate_scalar(value, tensor, (tensor.dtype,))


def _stays_on_device(index: object, tensor: Tensor) -> bool:
    return _is_separate_scalar(index, tensor, (torch.int64, torch.int32))


def _is_separate_scalar(value: object, tensor: Tensor, dtypes: tuple[torch.dtype, ...]) -> bool:
    return (
        isinstance(value, Tensor)
        and not value.dim()
        and value.dtype in dtypes
        and placement_of(value) == placement_of(tensor)
        and not share_storage(value, tensor)
    )


def _index_put(
    put: Function, input: Tensor, indices: Any, values: Tensor, accumulate: bool = False
) -> Tensor:
    result: Tensor = put((input, indices, values, accumulate), {})
    _note_assigned(result, values)
    return result


def _note_assigned(tensor: Tensor, value: Any) -> None:
    """Backward clears the assigned entries with a zero that is where the assigned value was."""
    if on_device(value) or not (tensor.requires_grad and torch.is_grad_enabled()):
        return
    written = tensor if tensor._base is None else tensor._base
    if written.grad_fn and (origin := forward_lines.origin_of(written.grad_fn)):
        origin.placement = HOST


def _with_tensors(index: Any, indexed: Tensor) -> Any:
    parts = index if isinstance(index, tuple) else (index,)
    if _SIMPLE.issuperset(map(type, parts)):
        return index
    if isinstance(index, Sequence) and _stands_for_tuple(index):
        parts = tuple(index)
    return tuple(_as_index(part, placement_of(indexed)) if _is_sequence(part) else part for part in parts)


def _stands_for_tuple(index: Sequence[Any]) -> bool:
    """As in old NumPy, `x[[a, b]]` means `x[a, b]` if the list is short and holds more than numbers."""
    return len(index) <= _LONGEST_IMPLIED_TUPLE and any(
        isinstance(part, (Tensor, slice)) or part is None or part is ... or _is_sequence(part)
        for part in index
    )


def _is_sequence(value: object) -> bool:
    is_array = not isinstance(value, Tensor) and hasattr(value, "ndim") and hasattr(value, "__len__")
    return is_array or (isinstance(value, Sequence) and not isinstance(value, str))


def _as_index(data: Any, placement: int) -> Tensor:
    index: Tensor = constructors.REPLACEMENTS[torch.tensor](
        data, device="cpu" if placement == HOST else placement
    )
    # Like torch, take floats (and so an empty list) for whole numbers.
    return index if index.dtype in (torch.bool, torch.uint8) else index.long()


REPLACEMENTS: dict[object, Callable[..., Any]] = {
    TensorBase.__getitem__: _get_item,
    TensorBase.__setitem__: _set_item,
    **{put: functools.partial(_index_put, Function(put)) for put in (torch.index_put, TensorBase.index_put)},
    **{
        put: functools.partial(_index_put, Function(put, writes_first=True))
        for put in (torch.index_put_, TensorBase.index_put_)
    },
}
