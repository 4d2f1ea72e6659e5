"""Reading a program's tensors without being counted, and without ever failing the program."""

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from syncbench._capture.tensors.summaries import Block, Summariser, Summary
from syncbench._hooks import host_clock
from syncbench._session.session import thread_rules


@contextmanager
def unnoticed() -> Iterator[None]:
    with host_clock.paused(), thread_rules(unobserved=True), torch.no_grad():
        yield


def plain(tensor: Tensor) -> Tensor | None:
    """This rank's part as an ordinary tensor. None if its values are not to be had."""
    try:
        tensor = tensor.detach()
        tensor = tensor.to_local() if hasattr(tensor, "to_local") else tensor
        if type(tensor) is not Tensor or tensor.layout != torch.strided:
            return None
        if tensor.is_meta or tensor.is_nested or tensor.is_quantized:
            return None
        if tensor.numel() and not tensor.untyped_storage().size():  # freed, as FSDP does
            return None
    except (RuntimeError, ValueError):  # a lazy module's placeholder, or a tensor inside vmap
        return None
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def address(tensor: Tensor) -> int | None:
    """What its aliases share."""
    local = tensor if type(tensor) in (Tensor, nn.Parameter) else plain(tensor)
    try:
        return None if local is None else local.untyped_storage().data_ptr()
    except RuntimeError:  # it has no storage
        return None


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def summary_of(tensor: Tensor) -> Summary | None:
    if (local := plain(tensor)) is None:
        return None
    flat = local.reshape(-1)

    def read(part: slice) -> Block:
        block = flat[part].cpu().contiguous()
        return ctypes.string_at(block.data_ptr(), block.nbytes), block.double()

    try:
        return _summariser().summary(type_name(local.dtype), local.shape, read)
    except RuntimeError:  # a packed type that converts to no other
        return None


def sketch_of(tensor: Tensor | None) -> bytes | None:
    summary = None if tensor is None else summary_of(tensor)
    return summary.sketch if summary else None


@functools.cache
def _summariser() -> Summariser:
    return Summariser(lambda signs: torch.frombuffer(signs, dtype=torch.int8).double())
