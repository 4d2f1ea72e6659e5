"""Edits that change how an error surfaces, and the switches of libraries. All are unsafe."""

import pytest
import torch

from syncbench._releases import Release
from tests.fix.bench import assert_left, assert_same, cuda, fixed_if


def function(body):
    return "def f(x):\n    " + body.replace("\n", "\n    ") + "\n"


def example():
    return [cuda(2, 2)]


@pytest.mark.parametrize(
    "check",
    [
        "assert (x < 1e3).all(), 'too large'",
        "if not (x < 1e3).all():\n    raise ValueError(f'too large: {x}')",
        "if (x > 1e3).any() or x.isnan().any():\n    raise ValueError('too large')",
    ],
)
def test_a_check_on_the_device_still_fails(check):
    result = fixed_if("device-side assert", function(f"{check}\nreturn x"), example)
    assert_same(result, torch.ones(2))
    with pytest.raises(RuntimeError, match="too large"):
        result.after(torch.tensor([1.0, 2e3]))


def test_a_check_whose_error_is_caught_is_left():
    body = "try:\n    assert x.isfinite().all()\nexcept AssertionError:\n    pass"
    assert_left(function(body), example, unsafe=True)


@pytest.mark.parametrize(
    "call",
    ["torch.linalg.inv(x)", "x.inverse()", "torch.linalg.solve(x, x)", "torch.linalg.cholesky(x @ x.T)"],
)
def test_linear_algebra_without_its_check(call):
    result = fixed_if("in place of an error", function(f"return {call}"), example)
    assert_same(result, torch.tensor([[2.0, 1.0], [0.5, 3.0]], requires_grad=True))


def test_a_normal_distribution_draws_the_same_numbers():
    if Release.of(torch.__version__) > (2, 13):
        pytest.skip("later releases do not wait in `sample`")
    body = "return torch.distributions.Normal(x, 1 + x * x, validate_args=False).sample()"
    result = fixed_if("negative or NaN deviation", function(body), example)
    assert_same(result, torch.randn(2, 2, requires_grad=True), exact=False)


def test_a_switch_of_the_advice_is_set_at_its_price():
    body = "return torch.distributions.Categorical(logits=x).entropy()"
    result = fixed_if("no longer raises", function(body), example)
    assert "Categorical(logits=x, validate_args=False)" in result.code
