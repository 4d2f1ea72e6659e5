import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.fix.bench import assert_left, assert_same, cuda, fixed, fixed_if, masks, seeded, tensors


def function(expression):
    *first, last = expression.split("; ")
    head = ["def f(a, b, mask, rows):", "mask, rows = mask.bool(), rows.bool()"]
    return "\n    ".join([*head, *first, f"return {last}\n"])


def example():
    return cuda(3, 3, requires_grad=True), cuda(3, 3), cuda(3, 3) > 0, cuda(3) > -9


@pytest.mark.parametrize(
    "expression",
    [
        "a[mask].sum()",
        "a[a > 0].mean()",
        "a[rows].sum()",  # square, so a mask that was broadcast along the wrong dimension would go unnoticed
        "torch.mean(a[rows])",
        "a.masked_select(a > 0).sum()",
        "a[mask].log().sum()",
        "-torch.sqrt(a[rows]).mean()",
        "(a[mask] / b[mask]).sum()",
        "((a[mask] - b[mask]) ** 2 + 1).mean()",
        "(a[mask] == b[mask]).float().mean()",
        "(a > b)[mask].sum()",
        "F.mse_loss(a[mask], b[mask])",
        "F.cross_entropy(a[rows], (b > 0).long()[:, 0][rows])",
        "a[rows].mean(dim=0)",
        "a[rows].exp().sum(0)",
        "hits = a[a > b]; 2 * hits.log().mean()",
    ],
)
def test_values_and_gradients_are_the_same(expression):
    result = fixed(function(expression), example)

    @seeded
    @given(tensors((2, 3, 3)), masks((3, 3)), masks((3,)))
    def check(both, mask, rows):
        a, b = (each.clone().requires_grad_() for each in both)
        assert_same(result, a, b, mask, rows, exact=False)

    check()


@pytest.mark.parametrize("expression", ["a[picks].sum()", "(a[picks] + 1).mean()"])
def test_another_caller_may_give_positions_or_other_dimensions(expression):
    result = fixed(f"def f(a, picks):\n    return {expression}\n", lambda: (cuda(3), cuda(3) > -9))

    @seeded
    @given(tensors((3, 3)), masks((3,)) | masks((3, 3)) | tensors((3,), [torch.long], st.integers(0, 2)))
    def check(a, picks):
        assert_same(result, a.requires_grad_(), picks, exact=False)

    check()


def test_a_guard_needs_a_mask_that_is_known_to_be_one():
    code = "def f(a, picks):\n    return a[picks].log().sum()\n"
    fixed_if("never holds positions", code, lambda: (cuda(3), cuda(3) > -9))


def test_a_mean_in_half_precision_does_not_overflow():
    result = fixed(function("a[mask].mean()"), example)
    many = torch.full((300, 300), 2.0, dtype=torch.half)
    assert result.after(many, None, many > 0, many) == 2


@pytest.mark.parametrize(
    "expression",
    [
        "a[mask].max()",
        "hits = a[mask]; hits.sum() / len(hits)",
        "hits = a[mask]; mask.zero_(); hits.sum()",
        "a[rows].sum(1)",
        "a[mask].softmax(0).sum()",
        "(a[mask] * b.sum()).sum()",
        "a[mask].cumsum(0).mean()",
    ],
)
def test_what_is_not_elementwise_in_the_selection_is_left(expression):
    assert_left(function(expression), example)


def test_two_masks_are_left():
    assert_left(function("(a[rows] * b[rows.flip(0)]).sum()"), example)
