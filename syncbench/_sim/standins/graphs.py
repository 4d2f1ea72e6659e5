"""Stand-ins for `torch.cuda.CUDAGraph`, `torch.accelerator.Graph` and the pools of memory that they use.

`torch.cuda.graph` and `make_graphed_callables` are torch's own Python, and run on these.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from syncbench._sim.device.capture import cuda_error
from syncbench._sim.device.generators import DeviceGenerator
from syncbench._sim.device.gpu import gpu, refuse
from syncbench._sim.operators.tape import Recording, Tape
from syncbench._sim.operators.watching import unwatched
from syncbench._sim.private.patching import Patches

Pool = tuple[int, int]

_ERROR_MODES = ("global", "thread_local", "relaxed")
_POOL_ROUTING = ("_cuda_beginAllocateCurrentThreadToPool", "_cuda_endAllocateToPool", "_cuda_releasePool")
_pool_numbers = itertools.count(1)


def _new_pool() -> Pool:
    return 0, next(_pool_numbers)


class MemPool:
    """Only a name: the simulator's tensors all lie in the host's memory."""

    allocator_device = None

    def __init__(self, allocator: object = None, use_on_oom: bool = False, no_split: bool = False) -> None:
        self.id = _new_pool()

    def use_count(self) -> int:
        return 1

    def snapshot(self, include_traces: bool = True) -> list[object]:
        return []


class _Graph:
    _capturing: "_Graph | None" = None

    def __init__(self, keep_graph: bool = False, *options: object, **named_options: object) -> None:
        self._keep_graph = keep_graph
        self._recording: Recording | None = None
        self._tape: Tape | None = None
        self._pool = _new_pool()
        self._recorded_exec_ids: set[int] = set()  # torch.cuda.graph adds to it

    def _begin(self, pool: Any, error_mode: str) -> None:
        if error_mode not in _ERROR_MODES:
            raise RuntimeError(
                "Unknown capture error mode. "
                f"Expected `global`, `thread_local`, or `relaxed`, got {error_mode}"
            )
        if self._tape is not None:
            raise RuntimeError(
                "This CUDAGraph instance already owns a captured graph. "
                "To capture a new graph, create a new instance."
            )
        if not gpu.stream:
            raise RuntimeError(
                "CUDA graphs must be captured on a non-default stream. "
                "(However, after capture, it's ok to replay them on the default stream.)"
            )
        if gpu.is_capturing():
            raise cuda_error("the operation cannot be performed in the present state")
        if gpu.capture:
            refuse("two captures of CUDA graphs at once")
        self._pool = getattr(pool, "id", pool) or self._pool
        gpu.capture = self._recording = Recording(error_mode)
        _Graph._capturing = self

    def capture_end(self) -> None:
        recording = self._recording
        if recording is None or gpu.stream != recording.origin:
            raise RuntimeError("Capture must end on the same stream it began on.")
        gpu.capture = self._recording = _Graph._capturing = None
        recording.undo()
        if recording.is_spoiled:
            raise cuda_error("operation failed due to a previous error during capture")
        if recording.has_unjoined_work():
            raise cuda_error("capturing stream has unjoined work")
        self._tape = recording.tape

    def replay(self) -> None:
        tape = self._captured("replay")
        if gpu.is_capturing():
            raise RuntimeError("Cannot prepare for replay during capturing stage.")
        with unwatched():
            tape.replay()

    def instantiate(self) -> None:
        self._captured("instantiate()")
        if not self._keep_graph:
            raise RuntimeError("instantiate() is intended to be called by the user only when keep_graph=true")

    def reset(self) -> None:
        self._tape = None

    def pool(self) -> Pool:
        self._captured("pool()")
        return self._pool

    def enable_debug_mode(self) -> None:
        self._keep_graph = True

    def _retain_pool(self, pool: MemPool) -> None:
        """`use_mem_pool` calls this during a capture. The tape keeps its tensors alive by itself."""

    def _captured(self, method: str) -> Tape:
        if self._tape is None:
            raise RuntimeError(f"Called CUDAGraph::{method} without a preceding successful capture.")
        return self._tape


class CUDAGraph(_Graph):
    def capture_begin(
        self, pool: Any = None, capture_error_mode: str = "global", check_input_liveness: bool = False
    ) -> None:
        self._begin(pool, capture_error_mode)

    @staticmethod
    def get_currently_capturing_graph() -> _Graph:
        if _Graph._capturing is None or not gpu.is_capturing():
            raise RuntimeError("The current stream is not currently capturing.")
        return _Graph._capturing

    def pools(self) -> list[Pool]:
        return [self.pool()]

    def register_generator_state(self, generator: torch.Generator) -> None:
        """Every generator of the device advances with each replay, registered or not."""


class AcceleratorGraph(_Graph):
    def __init__(
        self, keep_graph: bool = False, *, pool: Pool | None = None, capture_error_mode: str = "default"
    ) -> None:
        super().__init__(keep_graph)
        self.graph_pool, self.capture_error_mode = pool, capture_error_mode

    def capture_begin(self) -> None:
        self._begin(self.graph_pool, self.capture_error_mode.replace("default", "global"))

    def __enter__(self) -> None:
        torch.accelerator.synchronize()
        torch.accelerator.empty_cache()
        self.capture_begin()

    def __exit__(self, *exception: object) -> None:
        self.capture_end()


def _refuse_method(name: str, *args: Any, **kwargs: Any) -> NoReturn:
    refuse(name)


def _seed(seed: Callable[..., Any], generator: DeviceGenerator, new_seed: int) -> Any:
    if not gpu.is_capturing():
        return seed(generator, new_seed)
    if new_seed % 2**64 != generator.initial_seed():
        raise RuntimeError(
            "CUDAGeneratorImpl::set_current_seed can be called during stream capture "
            "only if new seed is the same as the original seed."
        )
    return generator


def _stand_in(patches: Patches, real: type, stand_in: type) -> None:
    for name, value in vars(real).items():
        if callable(value) and not name.startswith("_") and not hasattr(stand_in, name):
            patches.add(stand_in, **{name: functools.partial(_refuse_method, f"{real.__name__}.{name}")})
    # For those who imported the class by name.
    patches.set(real, __new__=staticmethod(lambda cls, *args, **kwargs: stand_in(*args, **kwargs)))


def install(patches: Patches) -> None:
    _stand_in(patches, torch.cuda.CUDAGraph, CUDAGraph)
    _stand_in(patches, torch.cuda.MemPool, MemPool)
    patches.set(torch.cuda, CUDAGraph=CUDAGraph, MemPool=MemPool)
    # `use_mem_pool` stays torch's own: Dynamo looks inside it at every method call.
    patches.set(torch.cuda.memory, MemPool=MemPool, **dict.fromkeys(_POOL_ROUTING, lambda *args: None))
    patches.set(
        torch.cuda.graphs,
        CUDAGraph=CUDAGraph,
        _graph_pool_handle=_new_pool,
        _cuda_isCurrentStreamCapturing=gpu.is_capturing,
    )
    patches.set(torch.cuda.graph, default_capture_stream=None)
    patches.wrap(DeviceGenerator, "manual_seed", _seed)
    if hasattr(torch.accelerator, "Graph"):
        _stand_in(patches, torch.accelerator.Graph, AcceleratorGraph)
        patches.set(torch.accelerator, Graph=AcceleratorGraph)
