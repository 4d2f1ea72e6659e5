"""Edits that the run would accept, tried with a caller that the run never met."""

import numpy as np
import pytest
import torch

from syncbench._capture import backends
from tests.fix.bench import assert_left, assert_same_on_sim, cuda, fixed, rewritten


def function(parameters, body):
    return f"def f({parameters}):\n    " + body.replace("\n", "\n    ") + "\n"


def on_device(data):
    return torch.tensor(data, device="cuda")


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = x.cpu().numpy()\nb = x.cpu().numpy()\nb *= 2\nreturn a.tolist()", 1),
        (
            "out = []\nfor row in x:\n    a = row.cpu().numpy()\n    b = row.cpu().numpy()\n"
            "    b *= 2\n    out += a.tolist()\nreturn out",
            2,
        ),
    ],
)
def test_two_arrays_of_one_tensor_stay_apart(body, left):
    assert_same_on_sim(fixed(function("x", body), lambda: [cuda(3, 2)], left), torch.ones(3, 2))


def test_large_tensors_are_not_copied_together_on_the_device():
    result = fixed(function("x", "return x[0].tolist(), x[1].tolist()"), lambda: [cuda(2, 2)], 1)
    with backends.running("sim"):
        large, small = result.after.__globals__["_to_host"]([cuda(2**16 + 1), cuda(2)])
        assert (large.is_cuda, small.is_cuda) == (True, False)


@pytest.mark.parametrize("reduction", ["mean(0)", "sum(dim=0)", "mean()"])
def test_a_mask_may_have_other_dimensions(reduction):
    result = fixed(function("x, w", f"return x[w > 0].{reduction}"), lambda: (cuda(3, 2), cuda(3)))
    for w in (torch.eye(2), torch.ones(1)):
        assert_same_on_sim(result, torch.arange(8.0).view(2, 2, 2), w)


def test_labels_may_be_probabilities_or_maps():
    code = function("x, y, keep", "return F.cross_entropy(x[keep], y[keep])")
    result = fixed(code, lambda: (cuda(2, 2), on_device([1, 0]), cuda(2) > -9))
    x, keep = torch.arange(8.0).view(2, 2, 2).sin(), torch.tensor([False, True])
    assert_same_on_sim(result, x[0], torch.eye(2), keep)
    assert_same_on_sim(result, x, torch.eye(2).long(), keep)
    assert_same_on_sim(result, x[0], torch.arange(2), torch.tensor([1, 1, 0]))


def test_a_count_that_is_read_as_a_float_still_makes_the_product_one():
    result = fixed(function("x", "return x * float((x > 0).sum())"), lambda: [cuda(3)])
    assert_same_on_sim(result, torch.full((4,), 100, dtype=torch.uint8))


def test_a_value_for_a_total_does_not_change_with_its_tensor():
    body = "total = 0.0\nfor v in x:\n    a = v.item()\n    v.zero_()\n    total += a\nreturn total"
    assert_same_on_sim(fixed(function("x", body), lambda: [cuda(3)], 1), torch.ones(3).double())


def test_an_index_stays_behind_its_guard():
    body = "for x in frames:\n    y = x[:, [2, 0]] if x is not None else None\nreturn y"
    assert fixed(function("frames", body), lambda: [[cuda(2, 3)] * 2]).after([None]) is None


def test_a_constant_stays_in_a_loop_that_changes_the_device():
    body = "for i in range(2):\n    torch.cuda.set_device(0)\n    x = x * torch.tensor([1, 2], device='cuda')"
    assert "non_blocking" in fixed(function("x", body), lambda: [cuda(2)]).code


@pytest.mark.parametrize(
    "body",
    [
        "y = x.sum()\nif y is not None and y > 9e3:\n    return 1\nelif y is None:\n    return 2",
        "if x.isnan().any() and limit > 0:\n    return 1",
        "total = 0.0\nfor each in iter(x):\n    total += each.item()\n    text = f'{total=}'",
    ],
)
def test_a_guard_or_a_text_that_would_change_is_left(body):
    assert_left(function("x, limit=None", body), lambda: (cuda(3), 0), unsafe=True)


@pytest.mark.parametrize(
    ("body", "condition"),
    [
        ("norm = x.norm().item()\nreturn x / max(norm, 1e-12)", "float16"),
        ("return x / max(1e-8, x.abs().sum())", "float16"),
        ("return x * min(x.sum(), 1e6)", "float16"),
        ("if flag.any() and x[x > -9].max() > 1:\n    total += loss.detach()", "none guards another"),
        ("if not flag:\n    total += loss.detach()", "gives a bool"),
        ("if flag.all():\n    x[1] += loss.detach()", "either value"),
        ("out = {}\nfor i, each in enumerate(parts):\n    out[i] = each.sum().item()", "never an iterator"),
        ("for each in parts + parts:\n    parts.index(parts[0], 0, int(each.item() > -9))", "do not change"),
        ("keep, y = [x > -9][0], x * 2\nreturn (x[keep] - y[keep]).sum()", "never holds positions"),
        ("y = x.clone() if torch.is_tensor(x) else np.copy(x)\nreturn y[[0, 2]]", "NumPy array"),
        (
            "with torch.cuda.stream(torch.cuda.Stream()):\n    return loss / total.exp().item()",
            "no other stream",
        ),
    ],
)
def test_what_another_caller_could_break_is_unsafe(body, condition):
    def example():
        return cuda(3), cuda(), cuda(), cuda() > -9, [cuda(), cuda()]

    assert_left(function("x, total, loss, flag, parts", body), example, condition)


def test_a_parameter_that_is_declared_a_list_is_read_ahead():
    code = function("parts: list", "return [each.item() for each in parts]")
    assert fixed(code, lambda: [[cuda(), cuda()]], 1).after([np.float64(2)]) == [2]


def test_a_line_that_only_tensors_reach_is_edited():
    code = function("x", "if torch.is_tensor(x):\n    return x[[0, 2]]\nelse:\n    return x[0]")
    assert rewritten(code, lambda: [cuda(3)]).syncs == (1, 0)
