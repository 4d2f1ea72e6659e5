import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from syncbench._capture import backends
from tests.fix.bench import (
    assert_left,
    assert_same,
    assert_same_on_sim,
    cuda,
    fixed,
    fixed_if,
    seeded,
    tensors,
)

LOOP = """
def f(losses, n):
    {}
    for step, loss in enumerate(iter(losses)):
        {}
    return {}
"""
losses = st.integers(0, 6).flatmap(
    lambda count: tensors((count,), elements=st.floats(-1e3, 1e3) | st.just(torch.nan))
)


def example():
    return cuda(6, requires_grad=True), 2


@pytest.mark.parametrize(
    ("start", "update", "result", "left"),
    [
        ("total = 0.0", "total += loss.item()", "total", 1),
        ("total = 0.0", "total -= float(loss) * n", "total / 7", 1),
        ("total = 0.0", "total += loss.detach().cpu().item() / n", "total", 1),
        ("total = 1.0", "total = 0.9 * total + 0.1 * loss[None].item()", "total", 1),
        ("hits = 0", "hits += (loss > 0).item()", "hits", 1),
        ("hits = 0.0", "hits += (loss > 0).sum().item() + 2**30", "hits", 1),
        ("a, b = 0.0, 0", "a += loss.item(); b += int((loss > 0).sum())", "a, b", 2),
        ('stats = {"a": 0.0, "n": 0}', 'stats["a"] += loss.item(); stats["n"] += 1', "stats", 1),
        ("seen = []", "seen.append(loss.item())", "seen", 1),
        ("seen = []", "value = loss.item()\n        seen.append(value)", "seen", 1),
        ("total = 0", "value = loss.item()\n        total += value * n", "total", 1),
    ],
)
def test_the_total_is_the_same(start, update, result, left):
    rewritten = fixed(LOOP.format(start, update, result), example, left)

    @settings(seeded, max_examples=12)
    @given(losses, st.integers(0, 3))
    def check(values, n):
        assert_same(rewritten, values.requires_grad_(), n, exact="/ n" not in update)
        assert_same_on_sim(rewritten, values, n, exact="/ n" not in update)

    check()


def test_it_is_a_number_wherever_it_is_looked_at():
    code = """
        def f(losses, n):
            log = []
            for epoch in range(2):
                total = 0.0
                try:
                    for step, loss in enumerate(losses):
                        total += loss.item()
                        if step % 3 == n:
                            log.append(round(total, 2))
                            total = 0.0
                        if step == 4:
                            raise KeyError
                except KeyError:
                    log.append(round(total, 2))
                for loss in losses:
                    total += loss.item()
                log.append(round(total, 2))
            return log
    """
    result = fixed(code, example, left=6)

    @seeded
    @given(losses, st.integers(0, 3))
    def check(values, n):
        assert_same_on_sim(result, values, n)

    check()


def test_a_collected_value_does_not_change_with_its_tensor():
    result = fixed(
        LOOP.format("seen = []", "seen.append(loss.item()); loss /= n", "seen"), lambda: (cuda(3), 2), 1
    )
    assert result.after(torch.ones(2), 2) == [1, 1]


@pytest.mark.parametrize(
    ("start", "update", "reason"),
    [
        ("total = n", "total += loss.item()", "does not start from a number"),
        ("f.total = 0.0", "f.total += loss.item()", "not all its readers"),
        ("total = 0.0; show = lambda: total", "total += loss.item()", "another function"),
        ("total = 0.0", "total += loss.item(); total //= 2", "may not hold for a tensor"),
        ('stats = {"a": 0.0}', 'stats["a"] += loss.item(); str(stats)', "the whole dict"),
        ("seen = []", "seen.append(loss.item()); max(seen)", "more with the list"),
        ("seen = other = []", "seen.append(loss.item())", "second name"),
        ("total = 0", "total += (loss > 0).item() * n", "no limit"),
        ("total = 0", "total += loss.long().item()", "below 2**63"),
    ],
)
def test_what_others_could_see_as_a_tensor_is_left(start, update, reason):
    assert_left(LOOP.format(start, update, "None"), example, reason)


def test_another_caller_may_add_up_integers_beyond_int64():
    result = fixed(LOOP.format("total = 0", "total += loss.item() * n", "total"), example, left=1)
    with backends.running("sim"):
        assert result.after(torch.full((3,), 2**62 + 1, device="cuda"), 7) == 21 * (2**62 + 1)


@pytest.mark.parametrize("guard", ["try:", "with contextlib.suppress(KeyError):"])
def test_a_total_that_an_exception_could_leave_on_the_device_is_left(guard):
    code = f"""
        def f(losses, n):
            import contextlib
            {guard}
                total = 0.0
                for loss in iter(losses):
                    total += loss.item()
            {"except KeyError: pass" if guard == "try:" else ""}
            return total
    """
    assert_left(code, example, "an exception")


def test_a_wait_that_a_clock_relies_on_goes_only_when_asked():
    code = "import time\n" + LOOP.format("total = 0.0", "total += loss.item(); time.time()", "total")
    fixed_if("the clock on line", code, example, left=1)
    fixed(
        "import time\n" + LOOP.format("total = 0.0", "total += loss.item()", "time.time()"), example, left=1
    )
