import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.fix.bench import assert_left, assert_same, cuda, fixed, seeded, tensors


def function(body):
    return "def f(x, n, sizes):\n    " + body.replace("; ", "\n    ") + "\n"


def example():
    return cuda(3, 4), 4, [2, 0, 1]


@pytest.mark.parametrize(
    "body",
    [
        "return torch.bincount(x.argmax(-1), minlength=n)",
        "picks = x.topk(2, dim=1).indices; return picks.flatten().bincount(minlength=4)",
        "_, picks = torch.max(x, 1); return torch.bincount(picks.int(), minlength=n)",
        "picks = torch.randint(0, n, (len(x),), device=x.device); return torch.bincount(picks, minlength=n)",
        "return torch.randint(3, (5,), device=x.device).bincount(minlength=8)",
        "return torch.bincount(((x > 0).sum(1) - 9) % n, minlength=n)",
        "k = torch.tensor(sizes).to(x.device, non_blocking=True); return x.repeat_interleave(k, dim=0)",
        "host = torch.tensor(sizes); return torch.repeat_interleave(host.to(x.device, non_blocking=True))",
        "counts = torch.full((3,), n, device=x.device); return torch.repeat_interleave(x, counts, 0)",
        "picks = x.argmax(1); counts = picks.bincount(minlength=n); return x.T.repeat_interleave(counts, 0)",
    ],
)
def test_the_result_is_the_same(body):
    result = fixed(function(body), example, unsafe=True)
    assert bool(result.conditions) != ("randint" in body or "% n" in body)

    @seeded
    @given(tensors((3, 4), [torch.float32]), st.lists(st.integers(0, 3), min_size=3, max_size=3))
    def check(x, sizes):
        assert_same(result, x, 4, sizes)

    check()


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("x.argmax(1).bincount()", "without `minlength`"),
        ("(x > 9).sum(1).bincount(minlength=n)", "`--unsafe`"),
        ("x.argmax(1).bincount(minlength=2)", "`--unsafe`"),
        ("picks = x.argmax(1); picks += 0; picks.bincount(minlength=n)", "`--unsafe`"),
        ("picks = x.argmax(1) % n; n -= 0; picks.bincount(minlength=n)", "`--unsafe`"),
        ("x.repeat_interleave(x.argmax(1), 0)", "known only on the device"),
        (
            "k = torch.tensor(sizes).cuda(non_blocking=True); sizes.append(0); x.repeat_interleave(k, 0)",
            "known only on the device",
        ),
        ("picks = x.argmax(1) % n; other = picks.view(-1); picks.bincount(minlength=n)", "`--unsafe`"),
    ],
)
def test_what_only_held_in_this_run_is_left(body, reason):
    assert_left(function(body), example, reason)
