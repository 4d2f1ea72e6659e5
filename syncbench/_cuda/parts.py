"""What the backend adds to plain sync debug mode, and the private names of torch that each part rests on.

Any release may drop such a name. Its part is then left out, and the report says what is lost.
A run without it passes no gate, unless the part is marked as one that finds no syncs.
"""

import pkgutil
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from typing import NamedTuple

import torch

from syncbench._errors import in_one_line
from syncbench._session.session import Session


class Part(NamedTuple):
    """One addition to sync debug mode. `needs` holds names under `torch`, with spaces between."""

    needs: str
    loss: str
    finds_syncs: bool = True

    def missing(self) -> list[str]:
        names = (f"torch.{name}" for name in self.needs.split())
        is_built = torch.distributed.is_available()
        return [name for name in names if (is_built or "distributed" not in name) and not _exists(name)]


PROGRAMS_MODE = Part(
    "_C._cuda_set_sync_debug_mode _C._cuda_get_sync_debug_mode",
    "a program that sets sync debug mode itself may switch the counting off",
)
NAMING = Part("_C.DisableTorchFunction", "syncs have no kind and no operator", finds_syncs=False)
BARE_CALLS = Part(
    """_ops.OpOverload _ops.OpOverloadPacket _C.DisableTorchFunction
    _C._distributed_c10d.Reducer._rebuild_buckets distributed._verify_params_across_processes""",
    "syncs in torch.ops and torch.distributed have no kind and no operator",
    finds_syncs=False,  # `stray_warnings` hears them, or says that it cannot
)
FENCES = Part(
    "_C._cuda_synchronize _C._accelerator_synchronizeDevice distributed.ProcessGroup._get_backend",
    "waits for the device, for an event or at a barrier are not counted",
)
COPIES = Part(
    "_foreach_copy_ _C._dispatch_keys _C.DispatchKey.Python _C.DisableTorchFunction",
    "non_blocking copies that block all the same are not counted",
)
CACHE = Part("_C._cuda_emptyCache _C._accelerator_emptyCache", "empty_cache() is not listed as a stall")
BACKWARD = Part(
    "autograd._engine_run_backward _C._current_graph_task_id",
    "syncs in a backward pass are not marked as such, and those in its hooks escape no_sync() and allow()",
)
ORIGINS = Part(
    "_C._activate_gpu_trace _C._current_autograd_node cuda._gpu_trace.StreamSynchronizationCallbacks",
    "syncs in a backward pass are not traced to their forward lines",
    finds_syncs=False,
)
COMPILER = Part(
    """_C._dynamo.eval_frame._FrameAction _C._dynamo.eval_frame._FrameExecStrategy
    _C._dynamo.eval_frame.set_code_exec_strategy""",
    "torch.compile may trace syncbench's hooks, and so make other graphs than it would alone",
)
MEASURING = Part(
    """_C._cuda_hasPrimaryContext autograd._disable_profiler autograd.profiler._run_on_profiler_stop
    autograd.profiler._prepare_profiler autograd.profiler._enable_profiler
    autograd._record_function_with_args_enter autograd._record_function_with_args_exit""",
    "steps are neither timed nor profiled",
    finds_syncs=False,
)
DEVICE_WORK = Part("cuda._sleep", "device_work() queues nothing", finds_syncs=False)


def tried(
    part: Part,
    session: Session,
    stack: ExitStack | None = None,
    install: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> bool:
    """Enter the part's hooks on `stack` if this torch allows it, and otherwise say what is lost."""
    if missing := part.missing():
        cause = f"torch {torch.__version__} lacks {', '.join(missing)}"
    else:
        try:
            if stack is not None:
                stack.enter_context(install())
            return True
        except Exception as error:
            cause = f"torch {torch.__version__} refuses one of syncbench's hooks ({in_one_line(error)})"
    text = f"{cause}, so the cuda backend falls back towards plain sync debug mode: {part.loss}."
    if text not in session.limits:
        session.limit(text, undercounts=part.finds_syncs)
        with suppress(UserWarning):  # a filter that turns warnings into errors must not end the program
            warnings.warn(f"syncbench: {text}", stacklevel=1)
    return False


def _exists(name: str) -> bool:
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True
