"""CUDA refuses a number that half precision cannot hold, where the CPU's kernel for one element rounds it."""

import pytest
import torch

from syncbench._capture import backends

FILLS = {
    "new_full": lambda x, value: x.new_full((), value),
    "full": lambda x, value: torch.full((1,), value, dtype=x.dtype, device=x.device),
    "full_like": lambda x, value: torch.full_like(x[0], value),
    "fill_": lambda x, value: x[0].fill_(value),
    "fill_ with a tensor": lambda x, value: x.fill_(torch.tensor(value, dtype=torch.double)),
    "scalar_tensor": lambda x, value: torch.scalar_tensor(value, dtype=x.dtype, device=x.device),
    "where": lambda x, value: torch.where(x > 0, x, value),
}


@pytest.mark.parametrize("name", FILLS)
def test_only_the_device_refuses_and_only_what_is_finite(name):
    fill = FILLS[name]
    with backends.running("sim"):
        x = torch.zeros(2, dtype=torch.half, device="cuda")
        with pytest.raises(RuntimeError, match="without overflow"):
            fill(x, -1e9)
        for value in (-65504, -torch.inf):
            assert (fill(x, value) == value).all()
        assert fill(x.float(), -1e9).isfinite().all()
        assert fill(x.cpu(), -1e9).isinf().all()
