"""torch.distributed: "nccl" runs on gloo, and keeps NCCL's name, refusals and waits."""

import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from syncbench._sim.device.call_context import changed
from syncbench._sim.device.gpu import gpu
from syncbench._sim.device.placement import HOST
from syncbench._sim.device.process_groups import nccl_only, refuse_host_tensors
from syncbench._sim.functions.calls import survey
from syncbench._sim.private.dispatcher import KERNELS
from syncbench._sim.private.internals import functions_unseen
from syncbench._sim.private.patching import Patches

_COLLECTIVES = """
    _allgather_base _reduce_scatter_base all_gather_single all_to_all_single allgather allreduce alltoall
    alltoall_base broadcast gather recv reduce reduce_scatter reduce_scatter_single scatter send
"""
_NCCL_VERSION = 2 << 32 | 27 << 16


def _new_group(create: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    c10d: Any = dist.distributed_c10d
    call = inspect.signature(create).bind(*args, **kwargs)
    backend = call.arguments["backend"]
    config = c10d.BackendConfig(backend)
    by_device = config.get_device_backend_map()
    if "nccl" not in by_device.values():
        return create(*args, **kwargs)
    device = call.arguments.get("device_id")
    call.arguments.update(backend=dist.Backend("gloo"), backend_options=None, device_id=None)
    group, store = create(*call.args, **call.kwargs)
    if isinstance(group, dist.ProcessGroup):
        c10d._world.pg_map[group] = backend, store
        c10d._world.pg_backend_config[group] = str(config)
        if device:
            group.bound_device_id = device
        if "cpu" not in by_device:
            nccl_only.add(group)
    return group, store


def _device_types(original: Any, group: Any) -> Any:
    """Collectives of Python objects ask this, and under NCCL send their bytes by way of the device."""
    return [torch.device("cuda")] if group in nccl_only else original.__get__(group)


def _collective(run: Callable[..., Any], group: Any, *args: Any, **kwargs: Any) -> Any:
    with functions_unseen():
        refuse_host_tensors(group, (*args, *kwargs.values()))
    return run(group, *args, **kwargs)


def _barrier(run: Callable[..., Any], group: Any, *args: Any, **kwargs: Any) -> Any:
    work = run(group, *args, **kwargs)
    if group in nccl_only:  # NCCL runs on the device, so only a wait for the stream holds the host back
        gpu.wait("explicit", "c10d::barrier")
    return work


def _finish_unseen(wait: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """gloo may copy the result out of a buffer of its own, which is no upload."""
    with KERNELS.excluded():
        return wait(*args, **kwargs)


def _beside_parameters(run: Callable[..., Any], module: Any, *args: Any, **kwargs: Any) -> Any:
    """DDP's reducer allocates its buckets in C++, beside the parameters."""
    with functions_unseen():
        placement, _ = survey([next(module.parameters(), None)])
    with changed(ambient=placement):
        return run(module, *args, **kwargs)


def _build_reducer(build: Callable[..., None], module: Any, *args: Any, **kwargs: Any) -> None:
    _beside_parameters(build, module, *args, **kwargs)
    # The reducer must not be the last to hold the group. It would join gloo's threads with the GIL held,
    # while they wait for the GIL to free a tensor: a hang that a program on NCCL never meets.
    for holder in (module.reducer, module.logger):
        weakref.finalize(holder, id, module.process_group).atexit = False


def _verify_parameters(run: Callable[..., Any], group: Any, tensors: Any, *args: Any) -> Any:
    with functions_unseen():
        placement, _ = survey(tensors)
    with changed(hidden=True):
        result = run(group, tensors, *args)
    if placement != HOST:
        # The ranks' numbers of parameters are compared, and then their shapes.
        for kind in ("upload", *["read"] * group.size(), "upload", "download"):
            gpu.wait(kind, "_verify_params_across_processes")  # type: ignore[arg-type]
    return result


def install(patches: Patches) -> None:
    if not dist.is_available():
        return
    c10d: Any = dist.distributed_c10d
    timeout = c10d.default_pg_nccl_timeout or c10d.default_pg_timeout
    patches.set(c10d, _NCCL_AVAILABLE=True, default_pg_nccl_timeout=timeout)
    if not hasattr(torch._C, "_nccl_version"):
        patches.add(torch._C, _nccl_version=lambda: _NCCL_VERSION, _nccl_version_suffix=lambda: b"")
    patches.wrap(c10d, "_new_process_group_helper", _new_group)
    group = dist.ProcessGroup
    patches.set(group, _device_types=property(functools.partial(_device_types, group._device_types)))
    for name in _COLLECTIVES.split():
        if hasattr(group, name):  # releases differ in which they have
            patches.wrap(group, name, _collective)
    patches.wrap(group, "barrier", _barrier)
    patches.wrap(dist.Work, "wait", _finish_unseen)
    patches.wrap(dist, "_verify_params_across_processes", _verify_parameters)
    patches.wrap(torch.nn.parallel.DistributedDataParallel, "_ddp_init_helper", _build_reducer)
    patches.wrap(torch.nn.parallel.DistributedDataParallel, "_pre_forward", _beside_parameters)
