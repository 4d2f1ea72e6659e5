import textwrap

import pytest
from hypothesis import given

from tests.fix.bench import assert_left, assert_same, cuda, fixed, fixed_if, seeded, tensors

TRAINERS = """
if (
    is_on
    and step >= 0
    and (torch.isnan(loss) or torch.isinf(loss))
):
    # a bad loss counts as the mean
    total += total / (1 + step)
else:
    if total.device != loss.device:
        raise ValueError("two devices")
    total += loss
"""
TRAINERS_FIXED = """
if total.device != loss.device:
    raise ValueError("two devices")
if (
    is_on
    and step >= 0
):
    # a bad loss counts as the mean
    total += torch.where(
        torch.isnan(loss) | torch.isinf(loss), total / (1 + step), loss
    )
else:
    total += loss
"""


def in_loop(body):
    body = textwrap.indent(body.strip("\n"), " " * 8)
    head = "def f(losses, is_on):\n    total = torch.zeros((), device=losses.device)\n"
    return f"{head}    for step, loss in enumerate(losses):\n{body}\n    return total\n"


def example():
    return cuda(4), True


@pytest.mark.parametrize(
    "body",
    [
        TRAINERS,
        "if not loss.isfinite():\n    total += total / 2\nelse:  # usual\n    total += loss.detach()",
        "if loss.isfinite().item():\n    total -= loss",
        "if math.isnan(loss.item()) or math.isinf(loss): total += 1\nelse: total += loss",
        "if is_on and loss > 0 and not loss.isinf():\n    total += loss",
        "total += 0.0 if loss != loss else loss",
        "if loss.isnan():\n    loss = torch.zeros_like(loss)\ntotal += loss",
    ],
)
def test_both_branches_hold_though_the_run_took_one(body):
    result = fixed_if("either value", in_loop(body), example)

    @seeded
    @given(tensors((5,)))
    def check(losses):
        for is_on in (False, True):
            assert_same(result, losses, is_on)

    check()


def test_a_sum_of_detached_values_is_safe():
    result = fixed(in_loop("if loss.isfinite():\n    total += loss.detach()"), example)

    @seeded
    @given(tensors((5,)))
    def check(losses):
        assert_same(result, losses.requires_grad_(), True)

    check()


def test_the_trainers_filter_keeps_its_check_its_comment_and_its_layout():
    assert fixed(in_loop(TRAINERS), example, unsafe=True).code.endswith(in_loop(TRAINERS_FIXED))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("if loss.isnan():\n    break", "what the program does next"),
        (
            "if loss.isnan():\n    print(step)\n    total += 1\nelse:\n    total += loss",
            "what the program does next",
        ),
        ("if loss.isnan():\n    total -= loss\nelse:\n    total += loss", "what the program does next"),
        ("if loss.isnan():\n    total += torch.rand_like(loss)\nelse:\n    total += loss", "computes both"),
        ("if loss.isnan():\n    total += missing\nelse:\n    total += loss", "computes both"),
        ("if loss.isnan():\n    step += 1\nloss.abs_()", "kept in Python"),
        ("if loss.isnan():\n    loss = loss.half()", "differ in dtype"),
        ("if loss.isfinite():\n    total += losses.max()", "empty tensor"),
        ("bucket = total if loss > 0 else loss\nbucket += 1", "in place"),
    ],
)
def test_a_branch_that_does_more_than_choose_is_left(body, reason):
    assert_left(in_loop(body), example, reason, unsafe=True)


def test_a_choice_between_values_with_gradients_is_left():
    body = "if loss.isnan():\n    loss = torch.zeros_like(loss)"
    assert_left(in_loop(body), lambda: (cuda(4, requires_grad=True), True), "gradients")
