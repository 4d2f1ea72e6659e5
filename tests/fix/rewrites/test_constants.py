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
        ("torch.tensor(n / 2, device=device, requires_grad=True)", "non_blocking=True).requires_grad_()"),
        (
            "torch.as_tensor(np.array(data), device=device)",
            "torch.as_tensor(np.array(data)).to(device, non_b",
        ),
        ("torch.eye(2, dtype=dtype, device=device).new_tensor(2)", ".new_full((), 2)"),
        (
            "torch.where((m := torch.ones(n, device=device)) > 0, m, torch.tensor(n))",
            "torch.tensor(n).to(m.device",
        ),
        # A GPU draws other random numbers, and rounds fractions otherwise.
        ("torch.randn(n).to(device)", "torch.randn(n).to(device, non_blocking=True)"),
        ("torch.linspace(0, 999, n).long().to(device)", "torch.linspace(0, 999, n).long().to(device, non_b"),
        ("torch.arange(0, n, 0.1).to(device)", "torch.arange(0, n, 0.1).to(device, non_b"),
        ("torch.arange(n).to(device, dtype)", "torch.arange(n).to(device, dtype, non_b"),
    ],
)
def test_the_constant_is_the_same(before, after):
    result = fixed(function(before), example)
    assert after in result.code

    @seeded
    @given(st.integers(0, 9), st.lists(st.floats() | st.integers(-9, 9), max_size=3), st.sampled_from(FLOATS))
    def check(n, data, dtype):
        assert_same(result, torch.device("cpu"), n, data, dtype)

    check()


def test_other_spellings():
    code = """
        def f(x):
            return ones(2).cuda() + th.eye(2).to(x.device) + th.zeros(2).cuda(0) + x.new_tensor([1, 2])
    """
    result = fixed(code, lambda: [cuda(2)], header="import torch as th\nfrom torch import ones\n")
    assert 'ones(2, device="cuda") + th.eye(2, device=x.device) + th.zeros(2, device=0)' in result.code
    assert "th.tensor([1, 2], dtype=x.dtype).to(x.device, non_blocking=True)" in result.code


def test_torch_is_imported_where_the_file_lacks_it():
    header = '"""About."""\nfrom torch import tensor\n'
    result = fixed("def f():\n    return tensor(1, device='cuda')\n", list, header=header)
    assert result.code.startswith(f"{header}import torch\ndef f")


def test_data_that_would_stall_is_left():
    assert_left("def f():\n    return torch.tensor([0.0] * 300_000, device='cuda')\n", list, "stall")
