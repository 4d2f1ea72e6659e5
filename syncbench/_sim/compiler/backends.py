"""Dynamo's backends. Those that would generate code get a `CompiledGraph` instead, and others still run."""

from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.output_graph import OutputGraph, SubgraphTracer
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import DataDependentOutputException
from torch.fx import GraphModule, Node, map_arg

from syncbench._sim.compiler import repeated_work, user_frames
from syncbench._sim.compiler.dataflow import name_of, tensors_of, value_of
from syncbench._sim.compiler.graphs import CompiledGraph
from syncbench._sim.device.gpu import gpu
from syncbench._sim.functions.subscripts import FILLS_BY_KERNEL
from syncbench._sim.private.patching import Patches


def _refuse_hidden_reads(traced: GraphModule) -> None:
    """Dynamo lets `tolist()` and a 0-dim index into a graph. AOTAutograd objects, and the graph breaks."""
    context = TracingContext.try_get()
    if context is None or context.fake_mode.shape_env.allow_scalar_outputs:  # type: ignore[union-attr]
        return
    for node in filter(_reads_scalar, traced.graph.nodes):
        gpu.compiled.break_lines.update((line.file, line.number) for line in user_frames.lines_of(node)[-1:])
        raise DataDependentOutputException(torch.ops.aten._local_scalar_dense.default)


def _reads_scalar(node: Node) -> bool:
    if name_of(node) == "item":
        return bool(node.meta.get("unbacked_bindings"))
    if name_of(node) not in ("getitem", "setitem") or not isinstance(value_of(node.args[0]), torch.Tensor):
        return False
    parts: list[Node] = []
    map_arg(node.args[1], parts.append)
    return any(
        not index.dim() and index.dtype != torch.bool and getattr(index, "constant", None) is None
        for index in tensors_of(parts)
        if not (index.is_cuda and _is_filled_by_kernel(node))
    )


def _is_filled_by_kernel(node: Node) -> bool:
    """Whether it assigns one value on the device, so that the kernel can look the index up by itself."""
    if not FILLS_BY_KERNEL or name_of(node) != "setitem":
        return False
    target, value = value_of(node.args[0]), value_of(node.args[2])
    if isinstance(value, torch.Tensor):
        return not value.dim() and (value.device, value.dtype) == (target.device, target.dtype)
    return bool(target.is_cuda)


def _inductor(compile_graph: object, traced: GraphModule, *args: Any, **kwargs: Any) -> Callable[..., Any]:
    _refuse_hidden_reads(traced)
    options = kwargs.get("config_patches") or {}
    is_replayed = bool(options.get("triton.cudagraphs"))
    run = CompiledGraph(traced, like_inductor=True, is_replayed=is_replayed).forward
    return repeated_work.with_cuda_graphs(run, traced, options)


def _inductor_by_name(compile_graph: object, backend: Any, *args: Any, **kwargs: Any) -> Any:
    return _inductor(compile_graph, *args, config_patches=backend.config)


def _aot_autograd(
    compile_graph: object, backend: object, traced: GraphModule, *args: Any, **kwargs: Any
) -> Any:
    """It runs a backward pass on fake CUDA tensors, which takes a real accelerator."""
    _refuse_hidden_reads(traced)
    return traced


def _call_backend(call: Callable[..., Any], output: Any, traced: GraphModule, inputs: Any) -> Any:
    """Where a backend hands back a graph, that must run under the user's lines too."""
    compiled = call(output, traced, inputs)
    owner = getattr(compiled, "__self__", compiled)
    return CompiledGraph(owner, like_inductor=False).forward if isinstance(owner, GraphModule) else compiled


def install(patches: Patches) -> None:
    patches.wrap(SubgraphTracer, "create_node", user_frames.note_lines)
    patches.wrap(OutputGraph, "_call_user_compiler", _call_backend)
    patches.wrap(torch._TorchCompileInductorWrapper, "__call__", _inductor_by_name)
    patches.wrap_once_imported("torch._inductor.compile_fx", "compile_fx", _inductor)
    patches.wrap_once_imported("torch._dynamo.backends.common", "AotAutograd.__call__", _aot_autograd)
