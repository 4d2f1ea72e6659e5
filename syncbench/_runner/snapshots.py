"""Keeping what a step returned, as plain containers that later steps cannot change."""

import dataclasses
from collections import deque
from collections.abc import Callable, ItemsView, Mapping, ValuesView
from enum import Enum
from types import MemberDescriptorType, ModuleType
from typing import Any

import numpy
import torch


@dataclasses.dataclass(frozen=True)
class Opaque:
    """Stands for an object that has no value to compare, such as a CUDA event."""

    type_name: str


def snapshot(value: object, keep: Callable[[torch.Tensor], torch.Tensor] = torch.clone) -> Any:
    """A copy made of dicts, lists, dense tensors and constants. `keep` copies one tensor."""

    def copy(value: Any, parents: tuple[int, ...]) -> Any:
        if isinstance(value, torch.Tensor) and not value.is_nested:
            return Opaque("meta tensor") if value.is_meta else keep(_dense(value.detach()))
        if isinstance(value, float):  # numpy's float64 too: nobody chose that dtype for numpy.mean(losses)
            return float(value)
        if _is_array(value):
            array = numpy.asarray(value)
            if array.dtype.kind not in "biufc":
                return copy(array.tolist(), parents)
            return torch.from_numpy(array.astype(array.dtype.newbyteorder("=")))
        if isinstance(value, Enum):  # each variant has its own copy of the file's classes
            return value.name
        if value is None or isinstance(value, int | complex | str | bytes | Opaque):
            return value
        if id(value) in parents:
            return Opaque("cycle")
        parents = (*parents, id(value))
        match _contents(value):
            case dict(items):
                return {_key(key): copy(item, parents) for key, item in items.items()}
            case list(items):
                return [copy(item, parents) for item in items]
        if not (_defines_equality(value) or isinstance(value, torch.dtype)):
            return Opaque(type(value).__name__)
        return value.copy() if isinstance(value, set | bytearray) else value

    return copy(value, ())


def _is_array(value: object) -> bool:
    """numpy's own, and what converts to one, such as a DataFrame or an image."""
    converts = hasattr(type(value), "__array__") or hasattr(type(value), "__array_interface__")
    return converts and not isinstance(value, torch.Tensor)


def _contents(value: Any) -> dict[Any, Any] | list[Any] | None:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | deque | range | ValuesView | ItemsView):
        return list(value)
    if isinstance(value, torch.Tensor):
        return list(value.unbind())
    if isinstance(value, type | ModuleType | torch.Event | torch.cuda.Event | torch.Stream):
        return None
    if callable(getattr(value, "state_dict", None)):
        return dict(value.state_dict())
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return dict(getattr(value, "__dict__", {})) or _slots(value) or None


def _slots(value: object) -> dict[str, Any]:
    """Not those of a class with an equality of its own: a path's slots hold caches."""
    if _defines_equality(value):
        return {}
    names = (
        name
        for kind in type(value).__mro__
        if "__slots__" in vars(kind)
        for name, member in vars(kind).items()
        if isinstance(member, MemberDescriptorType)
    )
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def _defines_equality(value: object) -> bool:
    return any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])


def _key(key: object) -> object:
    return key if isinstance(key, int | str) and not isinstance(key, Enum) else repr(key)


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor if tensor.layout == torch.strided else tensor.to_dense()
