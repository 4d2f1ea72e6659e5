import torch
from torch.utils.flop_counter import FlopCounterMode

from syncbench._sim.private.raw import below_everything


def test_nothing_sees_what_runs_below_everything(events):
    x = torch.ones(2, 2, device="cuda", requires_grad=True)
    version = x._version
    events.clear()
    with FlopCounterMode(display=False) as counter, torch.autocast("cpu"), below_everything():
        product = x.mul_(2) @ x
        assert product.sum().item() == 32
    assert (events, counter.get_total_flops(), x._version) == ([], 0, version)
    assert (product.dtype, product.grad_fn) == (torch.float32, None)
