"""What the simulator expects of torch's private API. A failure here means that a release changed it."""

import inspect

import pytest
import torch

from syncbench._errors import UsageError
from syncbench._sim.mode import MODE
from syncbench._sim.operators import autocast
from syncbench._sim.private import dispatcher, internals


def test_all_that_we_replace_exists(sim):
    assert sim.session.notes == []


def test_every_c_function_that_we_add_is_one_that_torch_calls():
    from syncbench._sim.standins.torch_cuda import _C_FUNCTIONS

    modules = (torch.cuda, torch.cuda.memory, torch.cuda.graphs, torch.accelerator, torch.accelerator.memory)
    source = "".join(map(inspect.getsource, modules))
    called_elsewhere = {"_cuda_getCurrentRawStream", "_cuda_clearCublasWorkspaces", "_get_accelerator"}
    if internals.RELEASE < (2, 12):
        called_elsewhere.add("_accelerator_emptyHostCache")  # not yet called at all
    assert {name for name in _C_FUNCTIONS if name not in source} <= called_elsewhere


def test_a_tag_stays_on_its_storage():
    x = torch.ones(2)
    internals.storage_of(x).tag = 1
    assert internals.storage_of(x[1:]).tag == 1


def test_nodes_are_numbered_and_the_running_one_is_known():
    number = internals.next_node_number()
    y = torch.ones(1, requires_grad=True).exp()
    running = []
    y.grad_fn.register_prehook(lambda _: running.append(internals.running_node()))
    y.backward()
    assert (internals.node_number(y.grad_fn), running) == (number, [y.grad_fn])
    assert internals.ENGINE_ENTRY in inspect.getsource(torch.autograd.backward)


def test_a_taken_key_is_reported():
    with pytest.raises(UsageError, match="dispatch keys Python, and all are taken"):
        dispatcher._take(["Python"])


def test_operators_are_told_apart():
    assert "linear" in dispatcher.composites()
    assert not {"mm", "index_put"} & dispatcher.composites()
    assert dispatcher.is_made_of_operators("aten::index_put")
    assert not dispatcher.is_made_of_operators("aten::mm")
    assert all(name in dispatcher.overloads_of(name) for name in autocast.FP32.split())


def test_the_mode_can_be_hidden(sim):
    x = torch.ones(1, device="cuda")
    assert internals.is_only_mode(MODE)
    with internals.functions_unseen():
        assert x.is_cpu
        with internals.functions_seen():
            assert x.is_cuda


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_the_transformers_fast_path_is_taken_as_without_us(sim):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    encoder = torch.nn.TransformerEncoder(layer, 1).cuda().eval().requires_grad_(False)
    padding = torch.tensor([[False, True], [False, False]]).cuda()
    result = encoder(torch.ones(2, 2, 8, device="cuda"), src_key_padding_mask=padding)
    assert result.is_cuda
    assert not result[0, 1].any()  # only the nested path leaves padding at zero


def test_fake_tensors_can_run_their_kernels(sim):
    from torch._subclasses.fake_tensor import FakeTensorMode

    weight = torch.ones(2, 2, device="cuda", requires_grad=True)
    with FakeTensorMode() as mode:
        assert (torch.zeros_like(mode.from_tensor(weight)) @ mode.from_tensor(weight)).shape == (2, 2)
