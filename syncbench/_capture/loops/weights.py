"""Telling a loop over a model's weights by the values that it goes through.

Such a loop is as long as the model is large. It is one job, and has no pace of its own.
"""

import ast
import itertools
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

import torch
from torch.nn import Module, Parameter
from torch.nn.modules import module as modules

from syncbench._hooks.faults import guarded
from syncbench._hooks.patches import patched
from syncbench._python import variables_of
from syncbench._source.points import Comprehension
from syncbench._source.syntax import tree_of

_ITEMS_LOOKED_AT = 4


class Weights:
    """The modules that a process has made or copied, for as long as they live."""

    def __init__(self) -> None:
        self.parameter_count = 0
        self._modules: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()

    @contextmanager
    def installed(self) -> Iterator[None]:
        set_state = Module.__setstate__

        def set_state_and_note(module: Module, state: Any) -> None:
            set_state(module, state)  # type: ignore[no-untyped-call]
            self._note(module)

        with ExitStack() as stack:
            stack.enter_context(modules.register_module_parameter_registration_hook(self._count))
            stack.enter_context(modules.register_module_buffer_registration_hook(self._note))
            stack.enter_context(patched(Module, "__setstate__", set_state_and_note))
            yield

    def are_looped_over(self, frame: FrameType, line: int) -> bool:
        """Whether the loop of `frame` that starts at `line` is at a weight, or takes its items from some."""
        variables = {**frame.f_globals, **variables_of(frame)}
        targets, sources = _names_in_header(frame.f_code.co_filename, line)
        # A loop over `range(len(weights))` or over a state's keys has no weight in its own variables.
        collections = [variables.get(name) for name in sources]
        with torch._C.DisableTorchFunction():
            return any(self._is_weight(variables.get(name)) for name in targets) or any(
                self._is_weight(each) for each in collections if issubclass(type(each), dict | list | tuple)
            )

    def _is_weight(self, value: Any, depth: int = 0) -> bool:
        """Or a module, or a collection of either. No code of the program's own runs for this."""
        kind = type(value)
        if issubclass(kind, Parameter | Module):
            return True
        if issubclass(kind, torch.Tensor):
            return any(_is_same(value, weight) for weight in self._tensors())
        if depth > 2:
            return False
        if issubclass(kind, dict):
            if "_metadata" in getattr(value, "__dict__", ()):  # by which torch marks a state dict
                return True
            items: Iterator[Any] = iter(dict.values(value))
        else:
            items = iter(value if kind in (list, tuple) else ())
        return any(self._is_weight(item, depth + 1) for item in itertools.islice(items, _ITEMS_LOOKED_AT))

    def _tensors(self) -> Iterator[torch.Tensor]:
        for module in list(self._modules.values()):
            parameters = [each for each in module._parameters.values() if each is not None]
            tensors = (*parameters, *module._buffers.values(), *(p.grad for p in parameters if p.is_leaf))
            yield from (each for each in tensors if each is not None)

    def _count(self, module: Module, *_: object) -> None:
        self.parameter_count += 1
        self._note(module)

    def _note(self, module: Module, *_: object) -> None:
        if not torch.compiler.is_compiling():
            self._keep(module)

    @guarded
    def _keep(self, module: Module) -> None:
        self._modules[id(module)] = module


def _is_same(tensor: torch.Tensor, weight: torch.Tensor) -> bool:
    """A state dict holds other tensors than the module does, over the same memory."""
    try:
        return tensor.shape == weight.shape and tensor.untyped_storage() is weight.untyped_storage()
    except RuntimeError:  # a sparse tensor has no storage, and a nested one no shape
        return tensor is weight


def _names_in_header(filename: str, line: int) -> tuple[list[str], list[str]]:
    """Those that the loop which starts at `line` binds, and those in what it runs over."""
    for node in ast.walk(tree_of(filename)):
        if isinstance(node, ast.For | ast.AsyncFor | Comprehension) and node.lineno == line:
            header = node.generators[-1] if isinstance(node, Comprehension) else node
            targets, sources = (
                [each.id for each in ast.walk(part) if isinstance(each, ast.Name)]
                for part in (header.target, header.iter)
            )
            return targets, sources
    return [], []
