"""Dynamo's way in. It is offered each frame of a compiled function, and traces it with the simulator off."""

import functools
import os
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy
from torch._dynamo import convert_frame, eval_frame, exc, symbolic_convert, trace_rules, utils
from torch._dynamo.types import ConvertFrameReturn
from torch._dynamo.variables import UserDefinedClassVariable, VariableTracker
from torch.fx.experimental.symbolic_shapes import ConstraintViolationError

from syncbench._hooks.patches import patched
from syncbench._sim.compiler import backends, fake_cuda, guards, repeated_work
from syncbench._sim.compiler.switching import simulator_off
from syncbench._sim.device.compiled_code import thread
from syncbench._sim.device.gpu import gpu
from syncbench._sim.mode import MODE
from syncbench._sim.private.device_guard import dummy_cuda_guard
from syncbench._sim.private.internals import editing_modes, modes
from syncbench._sim.private.patching import Patches
from syncbench._source.sites import is_thin_wrapper

_SIMULATOR = f"{Path(__file__).parents[1]}{os.sep}"
_AROUND_TORCH = f"{Path(torch.__file__).parents[1]}{os.sep}"
_ERRORS_ON_A_GPU_TOO = (
    exc.Unsupported,
    exc.UserError,
    exc.UncapturedHigherOrderOpError,
    exc.FailOnRecompileLimitHit,
    exc.RecompileError,
    ConstraintViolationError,
)
_PLAIN_ERRORS = (RuntimeError, AssertionError, torch.AcceleratorError)
"""What depends on data has classes of its own."""


def _convert(patches: Patches, convert: Callable[..., Any], converter: Any, frame: Any, *args: Any) -> Any:
    if frame.f_code.co_filename.startswith(_SIMULATOR):
        return _skip_with_all_that_it_calls()
    if thread.is_tracing:
        return convert(converter, frame, *args)
    with convert_frame.compile_lock:  # the patches and the device guard are the whole process's
        if not gpu.compiled.is_used:
            _prepare(patches)
        failures: list[BaseException] = []
        run_node = functools.partial(_run_fake_node, utils.run_node, failures)
        repeated_work.report_recompile(frame, args[0])
        try:
            with simulator_off(), dummy_cuda_guard(), patched(utils, "run_node", run_node):
                return convert(converter, frame, *args)
        except Exception as error:
            if isinstance(error, _ERRORS_ON_A_GPU_TOO) and not (failures or _is_about_stand_in(error)):
                raise
            _give_up_on(frame.f_code, error)
    return _skip_with_all_that_it_calls()


def _run_fake_node(run: Callable[..., Any], failures: list[BaseException], *args: Any) -> Any:
    """Inside a `try` or a `with`, Dynamo takes an operator's want of a driver for a reason to break."""
    try:
        return run(*args)
    except RuntimeError as error:
        if type(error.__cause__) in _PLAIN_ERRORS:
            failures.append(error)
        raise


def _skip_with_all_that_it_calls() -> Any:
    return ConvertFrameReturn(frame_exec_strategy=_FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP))


def _give_up_on(code: Any, error: Exception) -> None:
    """If the fault is the program's after all, eager code raises it too."""
    convert_frame.log.info("syncbench gives up on %s", code.co_name, exc_info=error)  # for TORCH_LOGS=dynamo
    gpu.compiled.untraced.append(code)
    gpu.caution(
        f"torch.compile could not trace {code.co_name} under the simulator ({type(error).__name__}), so it "
        "ran eagerly. Compiled, it may sync less: the cuda backend counts that. "
        "TORCH_LOGS=dynamo shows the error."
    )


def _is_about_stand_in(error: BaseException | None) -> bool:
    """Whether Dynamo balked at one of the simulator's objects, where on a GPU it would meet torch's."""
    if error is None:
        return False
    for frame, _ in traceback.walk_tb(error.__traceback__):
        variable = frame.f_locals.get("self")
        if issubclass(type(variable), VariableTracker):
            value = vars(variable).get("value", vars(variable).get("fn"))
            if _is_the_simulators(value) or _is_the_simulators(type(value)):
                return True
    return _is_about_stand_in(error.__cause__)


def _is_the_simulators(value: Any) -> bool:
    if isinstance(value, type):
        return value.__module__.startswith("syncbench._sim.")
    return isinstance(value, FunctionType) and value.__code__.co_filename.startswith(_SIMULATOR)


def _note_break(log: Callable[..., None], tracer: Any, *args: Any, **kwargs: Any) -> None:
    log(tracer, *args, **kwargs)
    error = kwargs.get("exc")
    if not _is_about_stand_in(error):
        stack = getattr(error, "real_stack", None) or kwargs.get("user_stack") or [tracer.frame_summary()]
        lines = [
            (frame.filename, frame.lineno or 0)
            for frame in stack
            if not is_thin_wrapper(frame.filename.removeprefix(_AROUND_TORCH))
        ]
        gpu.compiled.break_lines.update(lines[-1:])


def _count_compiled_frames(exchange: Callable[[int], int], count: int) -> int:
    """`fullgraph=True` raises if no frame was compiled, as is so in a function that we gave up on."""
    previous = exchange(count)
    return 1 if previous == 0 and gpu.compiled.untraced else previous


def _capture_for_export(capture: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Strict export goes past `_convert`, and would trace the simulator's function mode as the program's."""
    if MODE not in modes():
        return capture(*args, **kwargs)
    with editing_modes() as stack:
        stack.remove(MODE)
    try:
        return capture(*args, **kwargs)
    finally:
        with editing_modes() as stack:
            stack.insert(0, MODE)


def _forget_functions() -> None:
    """Dynamo knows torch's functions and classes by identity, and many are stand-ins for now."""
    trace_rules.clear_lru_cache()
    UserDefinedClassVariable._in_graph_classes.cache_clear()


def _prepare(patches: Patches) -> None:
    """Left until the first frame, since most programs compile nothing."""
    gpu.compiled.is_used = True
    for part in (backends, fake_cuda, guards):
        part.install(patches)
    patches.wrap(symbolic_convert.InstructionTranslatorBase, "log_graph_break", _note_break)
    if hasattr(eval_frame, "set_fullgraph_compiled_frame_count"):
        patches.wrap(eval_frame, "set_fullgraph_compiled_frame_count", _count_compiled_frames)
    skipped = [*trace_rules.SKIP_DIRS, _SIMULATOR]
    patches.set(trace_rules, SKIP_DIRS=skipped, SKIP_DIRS_RE=trace_rules.SKIP_DIRS_RE)
    trace_rules._recompile_re()
    _forget_functions()
    patches.on_exit(_forget_functions)
    patches.on_exit(torch._dynamo.reset_code_caches)  # `reset` imports inductor, which fails as Python exits


def install(patches: Patches) -> None:
    if not hasattr(torch._C, "_cuda_CUDAAllocator_AllocatorState"):
        patches.add(torch._C, _cuda_CUDAAllocator_AllocatorState=object)  # Dynamo imports cudagraph_trees
    patches.wrap(convert_frame.CatchErrorsWrapper, "__call__", functools.partial(_convert, patches))
    patches.wrap_once_imported("torch._dynamo.functional_export", "fullgraph_capture", _capture_for_export)
