"""Syncs in the backward pass, and the lines that they point to."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import syncbench
from tests.sim.observe import kinds, syncs

pytestmark = pytest.mark.usefixtures("sim")


def forward():
    x = torch.ones(3, device="cuda", requires_grad=True)
    kept = (x * 2)[x > 0]
    return kept.sum()


def statements(found):
    return [(sync.site.statement, sync.in_backward) for sync in found]


def test_a_sync_points_to_its_forward_line():
    assert statements(syncs(forward().backward)) == [("kept = (x * 2)[x > 0]", True)]


def test_the_forward_line_is_found_from_another_thread():
    with ThreadPoolExecutor(1) as pool:
        loss = pool.submit(forward).result()
    assert statements(syncs(loss.backward)) == [("kept = (x * 2)[x > 0]", True)]


def test_a_hook_is_its_own_site():
    def check(gradient):
        assert gradient.isfinite().all()

    x = torch.ones(3, device="cuda", requires_grad=True)
    x.register_hook(check)
    assert statements(syncs(x.sum().backward)) == [("assert gradient.isfinite().all()", True)]


def test_no_sync_raises_out_of_backward():
    loss = forward()
    with pytest.raises(RuntimeError, match=r"kept = \(x \* 2\)"), syncbench.no_sync():
        loss.backward()


@pytest.mark.parametrize(
    "cross",
    [
        lambda host: host.cuda(),
        lambda host: torch.empty((), device="cuda").copy_(host),
        lambda host: torch.ones(2, device="cuda") * host,
    ],
    ids=["move", "copy", "host scalar"],
)
def test_a_gradient_goes_back_to_the_host(cross):
    host = torch.ones((), requires_grad=True)
    assert kinds(cross(host).sum().backward) == ["download"]
    assert host.grad.is_cpu


def test_a_gradient_goes_back_to_the_device():
    x = torch.ones(4, device="cuda", requires_grad=True)
    assert kinds(x.split(2)[0].cpu().sum().backward) == ["upload"]
    assert (x.grad.is_cuda, x.grad.tolist()) == (True, [1, 1, 0, 0])


def test_a_model_on_the_host_never_syncs():
    x = torch.ones(3, requires_grad=True)
    assert kinds(lambda: x[x > 0].prod().backward()) == []
    assert x.grad.is_cpu


def test_offloaded_activations_are_counted():
    x = torch.ones(3, device="cuda", requires_grad=True)
    with torch.autograd.graph.save_on_cpu():
        assert kinds(lambda: x.sin().sum().backward()) == ["download", "upload"]
