"""The places where torch passes between Python and C++ with no function mode to see it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.jit._builtins import _register_builtin

from syncbench._sim.device.call_context import changed
from syncbench._sim.device.gpu import gpu
from syncbench._sim.device.placement import HOST, as_device, placement_of, tensors_in
from syncbench._sim.functions.calls import Function, survey
from syncbench._sim.mode import MODE, seen_again
from syncbench._sim.private.internals import (
    ENGINE_ENTRY,
    editing_modes,
    functions_unseen,
    is_only_mode,
    modes,
    pop_mode,
    push_mode,
)
from syncbench._sim.private.patching import Patches

_torchs_has_torch_function = torch.overrides.has_torch_function


def _run_backward(run: Callable[..., Any], roots: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    gradients = args[0] if args else kwargs.get("grad_tensors", ())
    if args and len(gradients) == len(roots):
        args = (tuple(map(_beside_root, roots, gradients)), *args[1:])
    with functions_unseen():
        placement = max(map(placement_of, tensors_in((roots, gradients))), default=HOST)
    with seen_again(), changed(backward_root=placement):
        return run(roots, *args, **kwargs)


def _beside_root(root: Any, gradient: Any) -> Any:
    """The engine moves a 0-dim gradient to its root's device, and refuses any other from elsewhere."""
    if not (isinstance(root, Tensor) and isinstance(gradient, Tensor)):
        return gradient
    with functions_unseen():
        expected, found = placement_of(root), placement_of(gradient)
    if expected == found:
        return gradient
    if gradient.dim():
        raise RuntimeError(
            f"invalid gradient at index 0 - expected device {as_device(expected)} but got {as_device(found)}"
        )
    with seen_again():
        return gradient.to(as_device(expected))


class _SavedTensorHook:
    """Packing happens in the middle of an operator, as when `save_on_cpu` downloads an activation."""

    def __init__(self, hook: Callable[[Any], Any]) -> None:
        self._hook = hook

    def __call__(self, value: Any) -> Any:
        with seen_again():
            return self._hook(value)

    def __getattr__(self, name: str) -> Any:
        """Checkpointing tells its own hooks from the program's by their attributes."""
        return getattr(self._hook, name)


def _push_saved_tensor_hooks(push: Callable[..., None], *hooks: Callable[[Any], Any]) -> None:
    push(*map(_SavedTensorHook, hooks))


def _group_tensors(
    group: Callable[..., Any], lists: Sequence[Sequence[Any]], with_indices: bool = False
) -> Any:
    """The optimizers' grouping by device and dtype, in which C++ would file everything under "cpu"."""
    with functions_unseen():
        placements = [placement_of(tensor) for tensor in lists[0]]
    groups = {}
    for placement in dict.fromkeys(placements):
        chosen = [index for index, other in enumerate(placements) if other == placement]
        part = [[tensors[index] for index in chosen] if tensors else tensors for tensors in lists]
        for (device, dtype), (members, indices) in group(part, with_indices).items():
            key = device if placement == HOST else as_device(placement), dtype
            groups[key] = members, [chosen[index] for index in indices]
    return groups


def _run_script(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """TorchScript is C++ throughout, like one large composite operator."""
    if MODE not in modes():
        return run(*args, **kwargs)
    with editing_modes() as stack:
        stack.remove(MODE)
    try:
        if survey((*args, *kwargs.values()))[0] != HOST:
            gpu.caution("TorchScript ran on the device: its copies between host and device are not counted.")
        return Function(run)(args, kwargs)
    finally:
        with editing_modes() as stack:
            stack.insert(0, MODE)


def _has_torch_function(arguments: Any) -> bool:
    """Transformer layers ask this before their fast paths, which sync. Our mode must not count."""
    if not is_only_mode(MODE):
        return _torchs_has_torch_function(arguments)
    pop_mode()
    try:
        return _torchs_has_torch_function(arguments)
    finally:
        push_mode(MODE)


_register_builtin(_has_torch_function, "aten::has_torch_function")  # so that those layers can be scripted


def install(patches: Patches) -> None:
    patches.wrap(torch.autograd, ENGINE_ENTRY, _run_backward)
    patches.wrap(torch._C._autograd, "_push_saved_tensors_default_hooks", _push_saved_tensor_hooks)
    patches.wrap(torch._C, "_group_tensors_by_device_and_dtype", _group_tensors)
    patches.wrap(torch.ScriptFunction, "__call__", _run_script)
    patches.wrap(torch.ScriptMethod, "__call__", _run_script)
    patches.set(torch.overrides, has_torch_function=_has_torch_function)
