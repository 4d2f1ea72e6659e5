import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.fix.bench import FLOATS, assert_left, assert_same, cuda, fixed, seeded


def function(expression):
    return f"def f(device, n, data, dtype):\n    return {expression}\n"


def example():
    return torch.device("cuda"), 3, [1.5, 2.0], torch.float32


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("torch.arange(n).to(device)", "torch.arange(n, device=device)"),
        ("torch.ones(n, n).tril().bool().to(device=device)", "torch.ones(n, n, device=device).tril().bool()"),
        (
            "torch.full((n,), 2.5, dtype=dtype).to(device)",
            "torch.full((n,), 2.5, dtype=dtype, device=device)",
        ),
        ("torch.tensor(0.5, device=device)", "torch.full((), 0.5, device=device)"),
        ("torch.as_tensor(True, device=device)", "torch.full((), True, device=device)"),
        ("torch.tensor(1e9, dtype=dtype, device=device)", "torch.tensor(1e9, dtype=dtype).to(device, non_b"),
        (
            "torch.tensor(data, device=device, dtype=dtype)",
            "torch.tensor(data, dtype=dtype).to(device, non_b",
        ),
        ("torch.tensor(n / 2, device=device, requires_grad=True)", ").requires_grad_()"),
        (
            "torch.as_tensor(np.array(data), device=device)",
            "torch.as_tensor(np.array(data)).to(device, non_b",
        ),
        ("torch.eye(2, dtype=dtype, device=device).new_tensor(2)", ".new_full((), 2)"),
        (
            "torch.where((m := torch.ones(n, device=device)) > 0, m, torch.tensor(n))",
            "_to_device(torch.tensor(n), m.device",
        ),
        ("torch.tensor(2).to(device)", "torch.full((), 2, device=device)"),
        ("torch.tensor(-math.inf, device=device)", "torch.full((), -math.inf, device=device)"),
        ("torch.full((), -1e9, dtype=dtype).to(device)", "dtype=dtype).to(device, non_b"),
        ("torch.ones(1, 2).expand(n, 2).to(device)", "expand(n, 2).to(device, non_b"),
        # A GPU draws other random numbers, and rounds fractions otherwise.
        ("torch.randn(n).to(device)", "torch.randn(n).to(device, non_b"),
        ("torch.linspace(0, 999, n).long().to(device)", "torch.linspace(0, 999, n).long().to(device, non_b"),
        ("torch.arange(0, n, 0.1).to(device)", "torch.arange(0, n, 0.1).to(device, non_b"),
        ("torch.arange(n).to(device, dtype)", "torch.arange(n).to(device, dtype, non_b"),
    ],
)
def test_the_constant_is_the_same(before, after):
    result = fixed(function(before), example)
    assert "".join(after.split()) in "".join(result.code.split())

    @seeded
    @given(st.integers(0, 9), st.lists(st.floats() | st.integers(-9, 9), max_size=3), st.sampled_from(FLOATS))
    def check(n, data, dtype):
        for device in (torch.device("cpu"), "cpu", None):
            assert_same(result, device, n, data, dtype)

    check()


def test_other_spellings():
    code = """
        def f(x):
            return ones(2).cuda() + th.eye(2).to(x.device) + th.zeros(2).cuda(0) + x.new_tensor([1, 2])
    """
    result = fixed(code, lambda: [cuda(2)], header="import torch as th\nfrom torch import ones\n")
    text = " ".join(result.code.split())
    assert 'ones(2, device="cuda") + th.eye(2, device=x.device) + th.zeros(2, device=0)' in text
    assert "th.tensor([1, 2], dtype=x.dtype).to(x.device, non_blocking=x.is_cuda)" in result.code


def test_torch_is_imported_where_the_file_lacks_it():
    header = '"""About."""\nfrom torch import tensor\n'
    result = fixed("def f():\n    return tensor(1, device='cuda')\n", list, header=header)
    assert result.code.startswith(f"{header}import torch\ndef f")


def test_data_that_would_stall_is_left():
    assert_left("def f():\n    return torch.tensor([0.0] * 300_000, device='cuda')\n", list, "stall")


HOISTED = """
    def f(x, device):
        for _ in range(3):
            weights = torch.tensor([1.0, 2.0], device=device)
            x = x * weights
            {}
        return x
"""


def test_a_constant_that_is_only_read_is_made_before_the_loop():
    result = fixed(HOISTED.format("pass"), lambda: (cuda(2), "cuda"), left=1)
    assert "non_blocking" not in result.code
    assert_same(result, torch.ones(2), "cpu")


@pytest.mark.parametrize("use", ["weights += 1", "weights.view(2).zero_()", "x = x + weights.mul_(2)"])
def test_a_constant_that_may_be_written_is_made_in_each_pass(use):
    assert_same(fixed(HOISTED.format(use), lambda: (cuda(2), "cuda")), torch.ones(2), "cpu")
