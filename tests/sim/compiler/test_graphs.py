"""Compiled graphs give eager code's values, and cost the host one call."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils.checkpoint import checkpoint

from syncbench._events import Launch
from syncbench._model.fusion import fused
from tests.sim.observe import kinds, only


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * torch.tensor(2.0, device=x.device)

    @staticmethod
    def backward(context, gradient):
        return gradient * torch.tensor(2.0, device=gradient.device)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(8, 2, 8, dropout=0, batch_first=True)
        self.norm = nn.BatchNorm1d(3)

    def forward(self, x):
        with torch.autocast("cuda", torch.bfloat16):
            x = checkpoint(self.layer, Doubled.apply(self.norm(x)), use_reentrant=False)
        return x[:, [0, 2]].float().sin().sum()


def test_a_compiled_model_and_optimizer_train_as_eager_ones_do_and_never_wait():
    def train(model, wrap):
        optimizer = torch.optim.Adam(model.norm.parameters(), lr=0.1)
        forward, update = wrap(model, fullgraph=True), wrap(optimizer.step)
        return kinds(lambda: [(forward(x).backward(), update(), model.zero_grad()) for _ in range(2)])

    torch.manual_seed(0)
    eager, x = Model().cuda(), torch.randn(2, 3, 8, device="cuda")
    compiled = copy.deepcopy(eager)
    assert train(eager, lambda function, **options: function) == ["upload"] * 6
    assert train(compiled, torch.compile) == []
    torch.testing.assert_close(compiled.state_dict(), eager.state_dict())


def test_flex_attention_has_the_gradients_of_plain_attention():
    torch.manual_seed(0)
    x, bias = torch.randn(1, 2, 16, 16, device="cuda", requires_grad=True), torch.randn(16, device="cuda")
    mask = create_block_mask(lambda b, h, q, k: q >= k, None, None, 16, 16, device="cuda")
    dense = bias.expand(16, 16).masked_fill(torch.ones(16, 16, device="cuda").triu(1) > 0, -torch.inf)
    attend, gradients = torch.compile(flex_attention), []

    def step():
        result = attend(x, x, x, lambda score, b, h, q, k: score + bias[k], mask)
        gradients.extend(torch.autograd.grad(result.square().sum(), x))

    assert kinds(step) == []
    expected = nn.functional.scaled_dot_product_attention(x, x, x, dense)
    torch.testing.assert_close(gradients[0], torch.autograd.grad(expected.square().sum(), x)[0])


def test_a_loop_in_a_graph_reads_its_condition_each_time():
    @torch.compile(fullgraph=True)
    def grow(x):
        return torch.while_loop(lambda x: x.sum() < 8, lambda x: (x * 2,), (x,))[0]

    x = torch.ones(2, device="cuda")
    assert (kinds(lambda: grow(x)), grow(x).tolist()) == (["read"] * 3, [4, 4])


def test_the_waits_of_a_custom_operator_stay():
    @torch.library.custom_op("syncbench_tests::halved", mutates_args=())
    def halved(x: torch.Tensor) -> torch.Tensor:
        return x * torch.tensor(0.5, device=x.device)

    halved.register_fake(torch.empty_like)
    x = torch.ones(2, device="cuda")
    assert kinds(lambda: torch.compile(lambda x: halved(x) + 1, fullgraph=True)(x)) == ["upload"]


@pytest.mark.parametrize(
    ("options", "kernels", "calls"),
    [({}, 4, 4), ({"mode": "reduce-overhead"}, 4, 2), ({"backend": "eager"}, 7, 7)],
)
def test_a_graph_and_its_backward_are_charged_for_their_fused_kernels(events, options, kernels, calls):
    x, gradient = torch.ones(2, 2, device="cuda", requires_grad=True), torch.ones(2, 2, device="cuda")
    compiled = torch.compile(lambda x: (x @ gradient).exp().sin(), **options)
    for _ in range(2):
        events.clear()
        torch.autograd.grad(compiled(x), x, gradient)
        launches = only(list(fused(events)), Launch)
        assert (len(launches), sum(not launch.is_batched for launch in launches)) == (kernels, calls)


def test_an_upload_that_compiling_removes_can_be_captured_and_is_not_replayed():
    scale = torch.compile(lambda x: x * torch.tensor([2.0, 3.0], device="cuda"))
    x, graph = torch.ones(2, device="cuda"), torch.cuda.CUDAGraph()
    scale(x)
    with torch.cuda.graph(graph):
        y = scale(x)
    x += 1
    assert (kinds(graph.replay), y.tolist()) == ([], [4, 6])


def test_ddp_splits_the_graph_and_inductors_rules_hold_in_its_parts(tmp_path):
    class Scaled(nn.Sequential):
        def forward(self, x):
            return super().forward(x * torch.tensor(0.5, device=x.device))

    torch.distributed.init_process_group("nccl", f"file://{tmp_path}/store", world_size=1, rank=0)
    try:
        layers = Scaled(nn.Linear(512, 512), nn.Linear(512, 512), nn.Linear(512, 512)).cuda()
        model = torch.compile(nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=1))
        x = torch.ones(2, 512, device="cuda")
        counts = [kinds(lambda: model(x).sum().backward()) for _ in range(3)]
        assert counts[-1] == []
        torch.testing.assert_close(model(x), layers(x))
    finally:
        torch.distributed.destroy_process_group()
