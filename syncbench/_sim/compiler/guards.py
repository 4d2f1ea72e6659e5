"""Dynamo's guards. They are built from a trace without the simulator, and checked with it on."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo import guards, utils
from torch.overrides import TorchFunctionMode

from syncbench._sim.compiler.switching import programs_modes, with_simulator
from syncbench._sim.device.compiled_code import thread
from syncbench._sim.device.placement import placement_of
from syncbench._sim.mode import MODE
from syncbench._sim.private.internals import functions_unseen, modes
from syncbench._sim.private.patching import Patches


def _guard_modes(add: Callable[..., None], builder: Any, guard: Any) -> None:
    builder.check_fn_manager.torch_function_mode_stack = modes()
    add(builder, guard)


def _guard_tensor(add: Callable[..., None], builder: Any, guard: Any, *args: Any, **kwargs: Any) -> None:
    """To C++ every tensor is on the CPU, so one graph would serve both the host and the device."""
    add(builder, guard, *args, **kwargs)
    expected = _placement(builder.get(guard))
    builder.get_guard_manager(guard).add_lambda_guard(
        lambda value: _placement(value) == expected, [f"{guard.name} is on the same device"], guard.user_stack
    )


def _placement(value: object) -> int | None:
    with functions_unseen():
        return placement_of(value) if isinstance(value, Tensor) else None


def _programs_mode_at(index: int) -> TorchFunctionMode:
    return (modes() if thread.is_tracing else programs_modes())[index]


def _set_modes(set_stack: Callable[..., None], stack: Sequence[TorchFunctionMode]) -> None:
    """Compiled code sets the whole stack when its graph breaks inside a mode's `with` block."""
    drops_ours = MODE in modes() and MODE not in stack
    set_stack([MODE, *stack] if drops_ours else stack)


def install(patches: Patches) -> None:
    patches.wrap(guards.CheckFunctionManager, "__init__", with_simulator)  # they record the dispatch keys
    patches.wrap(guards.GuardBuilder, "TORCH_FUNCTION_STATE", _guard_modes)
    patches.wrap(guards.GuardBuilder, "TENSOR_MATCH", _guard_tensor)
    for module in (utils, guards):
        patches.set(module, get_torch_function_mode_stack_at=_programs_mode_at)
        patches.add(module, get_current_stream=torch.accelerator.current_stream)  # on 2.16 it is C++
    patches.add(guards, _stream_is_current=lambda stream: stream == torch.accelerator.current_stream())
    patches.set(guards, _CLOSURE_VARS=None)  # a cache of those functions, which an earlier compilation fills
    patches.set(utils, get_torch_function_mode_stack=modes)
    patches.wrap(utils, "set_torch_function_mode_stack", _set_modes)
