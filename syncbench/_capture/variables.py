"""Finding a program's models and tensors by the names that it has for them."""

import functools
import inspect
import sys
import types
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

_DEEPEST = 6
_MOST_OBJECTS = 30_000
_LONGEST_COLLECTION = 5_000
"""Anything longer is data."""
_MACHINERY = {*sys.stdlib_module_names, "syncbench", "_pytest", "pluggy"}
_PARTS_OF_ANY_MODULE = frozenset(vars(nn.Module()))

Collection = list[Any] | dict[Any, Any]


@dataclass
class Found:
    """Each under its shortest name, the shortest first."""

    modules: list[tuple[str, nn.Module]] = field(default_factory=list)
    collections: list[tuple[str, Collection]] = field(default_factory=list)
    """Lists and dicts that start with a tensor."""
    tensors: list[tuple[str, Tensor]] = field(default_factory=list)


def find() -> Found:
    """What the variables of this thread and of the main script lead to. None of the program's code runs."""
    found, seen = Found(), set()
    queue = deque((name, value, 0) for name, value in _variables() if _may_lead_on(value))
    while queue:
        name, value, depth = queue.popleft()
        kind = type(value)  # isinstance would ask a proxy for its class
        if id(value) in seen:
            continue
        seen.add(id(value))
        if issubclass(kind, Tensor):
            found.tensors.append((name, value))
            continue
        if issubclass(kind, nn.Module):
            found.modules.append((name, value))
        parts = _parts(value)
        if issubclass(kind, list | dict) and parts and issubclass(type(parts[0][1]), Tensor):
            found.collections.append((name, value))
        if depth < _DEEPEST and len(seen) + len(queue) < _MOST_OBJECTS:
            queue.extend((name + suffix, part, depth + 1) for suffix, part in parts if _may_lead_on(part))
    return found


def _may_lead_on(value: object) -> bool:
    kind: type = type(value)
    return _kind_may_lead_on(kind)


@functools.lru_cache(maxsize=4096)
def _kind_may_lead_on(kind: type) -> bool:
    if issubclass(kind, list | tuple | dict | types.SimpleNamespace):
        return True
    return not (issubclass(kind, type | Optimizer) or _is_machinery(kind.__module__))


def _is_machinery(module: object) -> bool:
    return str(module).partition(".")[0] in _MACHINERY


def members(collection: Any) -> list[tuple[str, Any]]:
    """Each with the subscript that leads to it."""
    if issubclass(type(collection), dict):
        pairs = enumerate(list(dict.items(collection)))
        return [(f"[{key if type(key) is str else index!r}]", item) for index, (key, item) in pairs]
    return [(f"[{index}]", item) for index, item in enumerate(collection)]


def _parts(value: Any) -> list[tuple[str, Any]]:
    kind = type(value)
    if kind in (list, tuple) or issubclass(kind, dict):
        size = dict.__len__(value) if issubclass(kind, dict) else len(value)
        return members(value) if size <= _LONGEST_COLLECTION else []
    try:
        attributes = dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return []
    if issubclass(kind, nn.Module):
        own = {name: item for name, item in attributes.items() if name not in _PARTS_OF_ANY_MODULE}
        attributes = own | attributes.get("_modules", {}) if type(attributes.get("_modules")) is dict else own
    return [(f".{name}", item) for name, item in attributes.items()]


def _variables() -> Iterator[tuple[str, Any]]:
    """The outermost first, since those have the names that the user chose."""
    frames = []
    frame = inspect.currentframe()
    while frame:
        frames.append(frame)
        frame = frame.f_back
    namespaces = [dict(vars(sys.modules["__main__"]))]
    for frame in reversed(frames[1:]):
        module = str(frame.f_globals.get("__name__"))
        if not (_is_machinery(module) or module.startswith("torch.")):
            namespaces.append(_locals_of(frame))
            if "-packages" not in frame.f_code.co_filename:
                namespaces.append(dict(frame.f_globals))
    frames.clear()  # it holds this frame, and a cycle would keep every caller's variables alive
    for namespace in namespaces:
        yield from ((name, value) for name, value in namespace.items() if not str(name).startswith("__"))


def _locals_of(frame: types.FrameType) -> dict[str, Any]:
    variables, code = frame.f_locals, frame.f_code
    copy = dict(variables)
    # Before Python 3.13 the frame keeps this snapshot, which would undo the program's `del model`.
    is_only_ours = sys.version_info < (3, 13) and sys.getrefcount(variables) <= 3
    if is_only_ours and code.co_flags & inspect.CO_OPTIMIZED:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            variables.pop(name, None)
    return copy
