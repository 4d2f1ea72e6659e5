"""What makes Dynamo see a GPU: fake tensors on "cuda", and real ones where it makes or reads those."""

import dataclasses
import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch._dynamo import utils
from torch._dynamo.device_interface import CudaInterface
from torch._dynamo.variables import builder, ctx_manager, functions
from torch._dynamo.variables.optimizer import OptimizerVariable
from torch._subclasses import fake_tensor, meta_utils
from torch.nn.modules.lazy import LazyModuleMixin
from torch.utils._pytree import tree_leaves

from syncbench._hooks.patches import patched
from syncbench._sim.compiler.switching import with_simulator
from syncbench._sim.device.compiled_code import thread
from syncbench._sim.device.placement import HOST, as_device, placement_of
from syncbench._sim.private.internals import functions_unseen
from syncbench._sim.private.patching import Patches


def _describe(describe: Callable[..., Any], describer: object, tensor: Tensor, **options: Any) -> Any:
    description = describe(describer, tensor, **options)
    if not thread.is_tracing or description.device.type != "cpu" or type(tensor) is fake_tensor.FakeTensor:
        return description
    with functions_unseen():
        placement = placement_of(tensor)
    return description if placement == HOST else dataclasses.replace(description, device=as_device(placement))


def _make_fake(
    make: Callable[..., Any], converter: Any, mode: object, t: Tensor, *args: Any, **kwargs: Any
) -> Any:
    """The value of a host scalar is read while tracing, unless for export. One on the device is unknown."""
    with functions_unseen():
        is_device_scalar = thread.is_tracing and not t.dim() and placement_of(t) != HOST
    with patched(converter, "export", converter.export or is_device_scalar):
        return make(converter, mode, t, *args, **kwargs)


def _run_for_shapes(run: Callable[..., Any], mode: Any, operator: object, args: Any, *rest: Any) -> Any:
    """An operator with no meta kernel is run on real zeros. The CPU's give the same shapes."""
    on_device = [each for each in args if mode.is_our_fake(each) and each.fake_device.type == "cuda"]
    if not on_device:
        return run(mode, operator, args, *rest)
    device = on_device[0].fake_device
    with ExitStack() as undo:
        for tensor in on_device:
            undo.callback(setattr, tensor, "fake_device", tensor.fake_device)
            tensor.fake_device = torch.device("cpu")
        results = run(mode, operator, args, *rest)
    for result in filter(mode.is_our_fake, tree_leaves(results)):
        result.fake_device = device
    return results


def _build_variable(build: Callable[..., Any], variables: object, value: object) -> Any:
    """Dynamo works this question out by itself, if it is put with torch's own function."""
    is_stand_in = value is torch.overrides.has_torch_function
    return build(variables, torch._C._has_torch_function if is_stand_in else value)


def _trace_flex_attention(attend: Callable[..., Any], operator: object, *args: Any, **kwargs: Any) -> Any:
    """Its autograd kernel runs a backward pass, which on fake CUDA tensors takes a real accelerator."""
    if not thread.is_tracing:
        return attend(operator, *args, **kwargs)
    needs_grad = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in args[:3])
    with torch.no_grad():
        output, log_sum, *others = attend(operator, *args, **kwargs)
    return output.requires_grad_(needs_grad), log_sum.requires_grad_(needs_grad), *others


def _make_capturable(set_capturable: Callable[..., None], variable: Any, *args: Any) -> None:
    """Dynamo keeps a new optimizer's step counts on the GPU, if it sees that the parameters are there."""
    optimizer = variable.value
    for group in optimizer.param_groups:
        is_new = not any(parameter in optimizer.state for parameter in group["params"])
        if "capturable" in group and is_new and HOST not in map(placement_of, group["params"]):
            group["capturable"] = True
    set_capturable(variable, *args)


def _call_optimizer(call: Callable[..., Any], variable: Any, tracer: object, name: str, *args: Any) -> Any:
    """Dynamo makes an optimizer's state for real."""
    if name != "_init_group" or not hasattr(variable.value, name):
        return call(variable, tracer, name, *args)
    with patched(variable.value, name, functools.partial(with_simulator, variable.value._init_group)):
        return call(variable, tracer, name, *args)


def _call_for_constant(call: Callable[..., Any], tracer: object, function: Any, *args: Any) -> Any:
    """It also runs a function that is marked `assume_constant_result`."""
    return call(tracer, functools.partial(with_simulator, function), *args)


def _build_event(args: Any, kwargs: Any, cls: type = torch._C.Event) -> Any:
    """If Dynamo was imported before the simulator began, it asks for torch's own class."""
    return (torch.Event if cls is torch._C.Event else cls)(*args, **kwargs)


def install(patches: Patches) -> None:
    patches.wrap(meta_utils.MetaTensorDescriber, "describe_tensor", _describe)
    patches.wrap(fake_tensor.FakeTensorConverter, "from_real_tensor", _make_fake)
    patches.wrap(fake_tensor, "run_fallback_kernel", _run_for_shapes)
    patches.wrap(builder.VariableBuilder, "_wrap", _build_variable)
    # The streams and events that compiled code makes must be stand-ins too.
    patches.set(CudaInterface, Stream=torch.cuda.Stream, Event=torch.cuda.Event)
    patches.add(
        utils,
        build_stream=lambda args, kwargs, cls=torch.Stream: cls(*args, **kwargs),
        build_event=_build_event,
    )
    patches.set(fake_tensor, init_gpu_context=lambda device: None)
    patches.set(fake_tensor.FakeTensorMode, avoid_device_init=True)
    patches.add(torch._C, _ensureCUDADeviceGuardSet=lambda: None)  # it would free the dummy that is in use
    patches.wrap_once_imported(
        "torch._higher_order_ops.flex_attention", "FlexAttentionHOP.__call__", _trace_flex_attention
    )
    for name in ("CUDADeviceVariable", "AcceleratorDeviceIndexVariable"):  # they keep torch's own functions
        if variable := getattr(ctx_manager, name, None):
            exchange = staticmethod(torch.cuda._exchange_device)
            patches.add(variable, _exchange_fn=exchange, _maybe_exchange_fn=exchange)
    patches.wrap(LazyModuleMixin, "_infer_parameters", with_simulator)
    patches.wrap(OptimizerVariable, "_set_capturable", _make_capturable)
    patches.wrap(OptimizerVariable, "move_step_if_cpu", with_simulator)
    patches.wrap(OptimizerVariable, "call_method", _call_optimizer)
    patches.wrap(functions, "invoke_and_store_as_constant", _call_for_constant)
