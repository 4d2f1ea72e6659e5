"""Stand-ins for operators with only a CUDA kernel, against plain torch."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.varlen import varlen_attn
from torch.testing import assert_close

import syncbench

aten = torch.ops.aten


def gradients(output, inputs):
    weights = torch.arange(output.numel(), device=output.device).view(output.shape).sin()
    return output, *torch.autograd.grad((output * weights).sum(), inputs)


def leaves(*shapes, dtype=torch.float32):
    torch.manual_seed(0)
    return [torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True) for shape in shapes]


def test_a_product_of_another_type_can_be_written_into_its_addend(sim):
    a = torch.full((2, 2), 3, device="cuda", dtype=torch.bfloat16)
    total = torch.mm(a, a, out_dtype=torch.float32)
    torch.addmm(total, a, a, out_dtype=torch.float32, alpha=2, out=total)
    assert (total.dtype, total.tolist()) == (torch.float32, [[54, 54], [54, 54]])


def test_the_steps_of_sync_batch_norm_give_batch_norm(sim):
    x, weight, bias = leaves((5, 3, 4), (3,), (3,))
    running = [torch.zeros(3, device="cuda"), torch.ones(3, device="cuda")]
    expected_running = [each.clone() for each in running]
    output = F.batch_norm(x, *expected_running, weight, bias, training=True)
    gradient = torch.randn_like(x)
    expected = torch.autograd.grad(output, (x, weight, bias), gradient)
    with torch.no_grad():
        means, invstds = map(
            torch.stack, zip(*(torch.batch_norm_stats(part, 1e-5) for part in x.split(3)), strict=True)
        )
        counts = torch.tensor([12.0, 8.0], device="cuda")
        stats = torch.batch_norm_gather_stats_with_counts(x, means, invstds, *running, 0.1, 1e-5, counts)
        *sums, to_weight, to_bias = torch.batch_norm_backward_reduce(
            gradient, x, *stats, weight, True, True, True
        )
        to_input = torch.batch_norm_backward_elemt(gradient, x, *stats, weight, *sums, counts.int())
        assert_close(torch.batch_norm_elemt(x, weight, bias, *stats, 1e-5), output)
    assert_close((to_input, to_weight, to_bias, *running), (*expected, *expected_running))


@pytest.mark.parametrize("is_causal", [False, True])
def test_varlen_attention_is_attention_on_each_sequence(sim, is_causal):
    inputs = leaves(*[(7, 2, 8)] * 3, dtype=torch.float16)
    starts = torch.tensor([0, 3, 7], dtype=torch.int32, device="cuda")
    with syncbench.watch() as recording:
        output = varlen_attn(*inputs, starts, starts, 4, 4, window_size=(-1, 0 if is_causal else -1))
        found = gradients(output, inputs)
    parts = [
        F.scaled_dot_product_attention(*(x[a:b].transpose(0, 1) for x in inputs), is_causal=is_causal)
        for a, b in itertools.pairwise([0, 3, 7])
    ]
    assert_close(found, gradients(torch.cat(parts, 1).transpose(0, 1), inputs), atol=5e-3, rtol=5e-3)
    assert not recording.syncs


def test_efficient_attention_has_a_gradient_for_its_bias(sim):
    inputs = leaves((2, 2, 3, 8), (2, 2, 5, 8), (2, 2, 5, 8), (2, 2, 3, 5))
    output = aten._scaled_dot_product_efficient_attention(*inputs, True)[0]
    assert_close(gradients(output, inputs), gradients(F.scaled_dot_product_attention(*inputs), inputs))


def test_backward_drops_the_weights_that_forward_dropped(sim):
    query, key = leaves((1, 1, 8, 8), (1, 1, 8, 8))
    value = torch.eye(8, device="cuda")[None, None].requires_grad_()
    weights = aten._scaled_dot_product_flash_attention(query, key, value, 0.5)[0]
    weights.sum().backward()
    assert 10 < (weights == 0).sum() < 54
    assert_close(value.grad[..., 0], weights.sum(-2))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=["flash", "efficient"])
def test_jagged_attention_takes_a_fused_kernel(sim, dtype):
    (values,) = leaves((7, 2, 8), dtype=dtype)
    offsets = torch.tensor([0, 3, 7], device="cuda")
    with syncbench.watch() as recording:
        x = torch.nested.nested_tensor_from_jagged(values, offsets).transpose(1, 2)
        output = F.scaled_dot_product_attention(x, x, x).transpose(1, 2).values()
    assert len(recording.syncs) == 2  # the shortest and the longest length
    parts = [F.scaled_dot_product_attention(*[part.transpose(0, 1)] * 3) for part in values.split([3, 4])]
    expected = gradients(torch.cat(parts, 1).transpose(0, 1), values)
    assert_close(gradients(output, values), expected, atol=5e-2, rtol=5e-2)
