"""What the simulator cannot model. Each thing is named, in the report and to the program."""

import functools
import mmap
import re
import sys
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from typing import Any, NoReturn

import torch

from syncbench._sim.device.gpu import gpu, refusal, refuse
from syncbench._sim.private.patching import Patches
from syncbench._sim.standins.streams import TIMES_NOTE

_CUDA_LIBRARIES = (b"libc10_cuda.so", b"c10_cuda.dll")
_DRIVER_ERRORS = (
    ("CuPy", "cupy_backends.cuda.api.runtime", "CUDARuntimeError", "InsufficientDriver|NoDevice"),
    ("Numba's CUDA code", "numba.cuda.cudadrv.error", "CudaSupportError", ""),
)
"""Libraries that go to the driver themselves: the module and class of their error, and its words."""


def _refuse_jiterator(*args: Any, **kwargs: Any) -> NoReturn:
    refuse("a kernel of torch.cuda.jiterator", "Write its formula with torch's operators")


def _refuse_sharing(*args: Any, **kwargs: Any) -> NoReturn:
    refuse("CUDA IPC, which hands device tensors to another process", "Send `tensor.cpu()` instead")


def _refuse_raw_memory(*args: Any) -> NoReturn:
    refuse("torch.cuda.caching_allocator_alloc, which hands out raw device memory", "Allocate a tensor")


def _refuse_green_context(*args: Any, **kwargs: Any) -> NoReturn:
    refuse("a green context", "Use an ordinary stream")


def _missing_driver(library: str, sign: str, create: Callable[..., None], error: Any, *args: Any) -> None:
    """The error keeps its class, by which programs learn that they must do without the library."""
    create(error, *args)
    if re.search(sign, str(error)):
        error.msg = refusal(library, "Do that work with torch's operators")  # an ImportError shows this
        error.args = (error.msg,)


def _export_memory(export: Callable[..., Any], tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if tensor.is_cuda:
        gpu.caution("A device tensor left through DLPack, as a CPU tensor: its later syncs are not counted.")
    return export(tensor, *args, **kwargs)


def _compile_extension(build: Callable[..., Any], name: str, sources: Any, *args: Any, **kwargs: Any) -> Any:
    files = [sources] if isinstance(sources, str) else sources
    if kwargs.get("with_cuda") or any(str(file).endswith((".cu", ".cuh")) for file in files):
        refuse(f"the custom CUDA extension {name}", "Switch to the library's PyTorch or Triton code")
    return build(name, sources, *args, **kwargs)


@functools.cache
def _needs_torch_cuda(path: str) -> bool:
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return any(content.find(library) >= 0 for library in _CUDA_LIBRARIES)
    except (OSError, ValueError):
        return False


def _notice_extension(name: str, path: str) -> None:
    """Calls into an extension module cannot be seen, so all that we can do is to name it."""
    if not name.startswith(("torch.", "functorch.", "triton.")) and _needs_torch_cuda(path):
        gpu.caution(f"{name} is a custom CUDA extension: the simulator cannot run it or count its syncs.")


def _load_extension(load: Callable[..., Any], loader: ExtensionFileLoader, spec: ModuleSpec) -> Any:
    _notice_extension(spec.name, loader.path)
    return load(loader, spec)


def _start_profiler(start: Callable[..., None], profiler: Any, *args: Any, **kwargs: Any) -> None:
    """The program's own profiler records the host alone, since there is no CUPTI to ask."""
    start(profiler, *args, **{**kwargs, "use_cpu": True})
    if profiler.enabled:
        gpu.caution(TIMES_NOTE, is_on_times=True)
        if profiler.use_device == "cuda":
            profiler.profiler_kind = torch._C._profiler.ProfilerState.KINETO
            profiler.kineto_activities = {torch.profiler.ProfilerActivity.CPU}


def install(patches: Patches) -> None:
    patches.add(torch._C, _cuda_jiterator_compile_and_launch_kernel=_refuse_jiterator)
    patches.add(torch.UntypedStorage, _share_cuda_=_refuse_sharing)
    patches.add(torch._C, _cuda_cudaCachingAllocator_raw_alloc=_refuse_raw_memory)
    patches.add(torch._C, _cuda_cudaCachingAllocator_raw_delete=_refuse_raw_memory)
    if green_context := getattr(torch.cuda, "GreenContext", None):
        patches.add(green_context, __init__=_refuse_green_context, create=_refuse_green_context)
    if hasattr(torch.cuda.memory, "is_localization_supported"):
        patches.add(torch.cuda.memory, is_localization_supported=lambda *args, **kwargs: False)
        patches.add(torch.cuda.memory, get_num_locality_domains=lambda *args, **kwargs: 1)
    for library, home, error, sign in _DRIVER_ERRORS:
        patches.wrap_once_imported(
            home, f"{error}.__init__", functools.partial(_missing_driver, library, sign)
        )
    patches.wrap(torch._C, "_to_dlpack", _export_memory)
    patches.wrap(torch._C, "_to_dlpack_versioned", _export_memory)
    patches.wrap(torch.autograd.profiler.profile, "__init__", _start_profiler)
    patches.wrap(ExtensionFileLoader, "create_module", _load_extension)
    patches.wrap_once_imported("torch.utils.cpp_extension", "_jit_compile", _compile_extension)
    for name, module in list(sys.modules.items()):
        if isinstance(loader := getattr(module, "__dict__", {}).get("__loader__"), ExtensionFileLoader):
            _notice_extension(name, loader.path)
