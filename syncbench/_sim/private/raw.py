"""Running operators on plain memory, out of sight of the simulator, autograd, autocast and all modes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from syncbench._sim.private.dispatcher import AUTOCAST, COMPOSITES, CPU_AUTOCAST, KERNELS
from syncbench._sim.private.internals import functions_unseen

_C: Any = torch._C
_KEYS = KERNELS.keys | COMPOSITES.keys | AUTOCAST.keys | CPU_AUTOCAST.keys


@contextmanager
def below_everything() -> Iterator[None]:
    """Writes inside leave version counters alone, as a graph's replay does."""
    with (
        functions_unseen(),
        _C._ExcludeDispatchKeyGuard(_KEYS),
        _C._AutoDispatchBelowADInplaceOrView(),
        _C._DisableTorchDispatch(),
    ):
        yield


def finish_collective(result: object) -> None:
    """Wait for what an operator of c10d has started: it returns its work, or tensors that stand for it."""
    for part in result if isinstance(result, (list, tuple)) else (result,):
        if isinstance(part, torch.ScriptObject):
            torch.distributed.Work.unbox(part).wait()
        elif isinstance(part, torch.Tensor):
            torch.ops._c10d_functional.wait_tensor(part)
