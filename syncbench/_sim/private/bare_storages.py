"""The private API behind `--shapes-only`: storages over foreign memory, and collectives that send nothing."""

from collections.abc import Sequence
from typing import Any

import torch

_C: Any = torch._C


def storage_at(address: int, nbytes: int) -> Any:
    """It does not own the memory, and cannot be resized."""
    return _C._construct_storage_from_data_pointer(address, torch.device("cpu"), nbytes)


def finished_work(tensors: Sequence[object]) -> Any:
    """What an operator of c10d returns for a collective that is over, with `tensors` as its result."""
    future: torch.futures.Future[Any] = torch.futures.Future()
    future.set_result(list(tensors))
    return _C._distributed_c10d._create_work_from_future(future).boxed()
