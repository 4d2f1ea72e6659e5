"""Many reads as one, conditions that wait less, and counts that stay on the device."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fix.bench import (
    FLOATS,
    assert_left,
    assert_same,
    assert_same_on_sim,
    cuda,
    fixed,
    fixed_if,
    seeded,
    tensors,
)


def function(body):
    return "def f(x, n):\n    " + body.replace("\n", "\n    ") + "\n"


def example():
    return cuda(4, requires_grad=True), 2


def holds(result, shape=(4,)):
    @settings(seeded, max_examples=6)
    @given(tensors(shape) | tensors(shape, [torch.long], st.integers(-(2**62), 2**62)), st.integers(0, 3))
    def check(x, n):
        assert_same(result, x, n)
        assert_same_on_sim(result, x, n)

    check()


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("return {'a': x[0].item(), 'b': float(x.sum()), 'c': x[:2].tolist()}", 1),
        ("a = x[0].item()\nb = a + n\nc = x[1].detach().cpu().tolist()\nreturn a, b, c", 1),
        ("y = x.max()\nreturn y.item(), y.item() + 1", 1),
        ("return x[0].item(), x[1].item(), (x > 0).sum().item()", 2),
        ("d = dict(a=x[0], b=x[1])\nreturn {k: v.item() for k, v in d.items()}", 1),
        (
            "d = dict(a=x[0], b=x[1], n=n)\n"
            "return [v.item() if torch.is_tensor(v) else v for v in d.values()]",
            1,
        ),
        ("return [v.item() for v in x]", 1),
        ("a, b = x[:2]\nreturn list(map(ord, f'{a:.2f} {b:.1f}'))", 1),
        ("return torch.tensor([x[0], x[1]])", 1),
        ("out = []\nfor i in range(4):\n    if x[i] > 0:\n        out.append(i)\nreturn out", 1),
        ("return sum(v.abs().item() ** 2 for v in list(x))", 1),
        ("return [x[i].item() * i for i in range(n)]", 1),
        ("d = dict(a=x, b=x * 2)\nreturn {k: v.max().item() for k, v in d.items()}", 1),
        ("out = {}\nfor i, v in enumerate(x):\n    out[i] = v.item()\n    if i > n: break\nreturn out", 1),
        (
            "out = []\nfor v, i in zip(*x.topk(3)):\n"
            "    out.append([(v + x[0]).item(), i.item()])\nreturn out",
            2,
        ),
        (
            "out, d = [], dict(a=x[0], b=x[1])\nfor k, v in d.items():\n"
            "    if isinstance(v, torch.Tensor):\n        v = v.item()\n    out += [v]\nreturn out",
            1,
        ),
        ("y = x.sum()\nif y > 9e3:\n    return 1\nelif y < 9e3 and y > 0.1:\n    return 2\nreturn 3", 1),
        ("y = x.sum()\nif torch.isnan(y) or y.isinf():\n    return 1\nreturn 2", 1),
        ("debug = n > 2\nif (x.isnan().any() or x.isinf().any()) and debug:\n    return 1\nreturn 2", 0),
    ],
)
def test_the_values_are_the_same(body, left):
    holds(fixed(function(body), example, left))


def test_a_bound_is_still_compared_in_the_tensors_precision():
    result = fixed(function("y = x[0]\nif y > 9 or y > 0.1:\n    return 1\nreturn 2"), example, 1)
    assert result.after(torch.tensor([0.1]), 0) == 2  # as a Python float, it is a little over 0.1


@pytest.mark.parametrize(
    "body",
    [
        "y = x.detach()\na = x[0].item()\ny.add_(1)\nreturn a, x[1].item()",
        "y = x.detach()\na = x[0].item()\ny += 1\nreturn a, x[1].item()",
        "a = x[0].item()\nx = x * 2\nreturn a, x[1].item()",
        "return x[0].item(), x[1].item() if n else 0",
        "return x[0].item(), torch.rand_like(x)[0].item()",
        "y, out = x.detach(), {}\nfor i in range(3):\n    out[i] = x[i].item()\n    y[i + 1] = y[i]",
        "out = {}\nfor i in range(9):\n    out[i] = x[i].item()\n    if i == 3: break",
        "out = {}\nfor v in (x[i] for i in range(3)):\n    out[n] = v.item()",
        "return list(iter(v.item() for v in x))",
        "options = x\nif n and x.isnan().any() and options.requires_grad:\n    return 1",
        "return x.isnan().any() and n",
        "y = x.sum()\nif y > 9e3 or y.detach().add_(1) is None or y > 9e3:\n    return 1",
    ],
)
def test_a_read_stays_behind_whatever_may_change_or_guard_it(body):
    assert_left(function(body), example, unsafe=True)


@pytest.mark.parametrize(
    "body",
    [
        "log = lambda value: None\nlog(x[0].item())\nlog(x[1].item())",
        "log = lambda value: None\nfor v in x:\n    log(v.item())",
    ],
)
def test_reading_ahead_of_an_unknown_call_is_unsafe(body):
    fixed_if("do not change these tensors", function(body), example, 1)


@pytest.mark.parametrize(
    "body",
    [
        "return x.sum() / max(1, (x > 0).sum())",
        "y = x.max()\nreturn x / max(1, y) + x * min(y, 2)",
        "return x.sum() / (x > 0).sum().item()",
        "return x.sum() / ((x > 0).sum().item() + 1e-8)",
        "count = max(1.0, (x > 0).sum())\nreturn x.sum() / count",
        "y = x.clone()\ny -= y[0].item()\nreturn x * y.max().item()",
        "count = max((x > 0).sum().item(), 1)\nreturn x / count + x.sum() / count",
    ],
)
def test_a_count_stays_on_the_device(body):
    result = fixed(function(body), example)

    @seeded
    @given(tensors((4,), FLOATS))
    def check(x):
        assert_same(result, x, 0, exact=False)

    check()


def test_a_count_may_be_larger_than_half_precision_holds():
    result = fixed(function("return x[:2] / (x > 0).sum().item()"), example)
    assert_same_on_sim(result, torch.full((70_000,), 7e3).half(), 0)


@pytest.mark.parametrize(
    "body", ["count = (x > 0).sum().item()\nreturn x / count, count", "return n / max(1, (x > 0).sum())"]
)
def test_a_count_that_the_host_also_uses_is_left(body):
    assert_left(function(body), example)
